# Write a model in a form that runs where this package is not installed.
type: export
model: ${run.name}  # a model reference
to: null  # onnx or mlflow
output: exported  # a folder, as a path or URL
format: table
