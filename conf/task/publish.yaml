# Publish an existing model, without training.
type: publish
model: ${run.name}  # a model reference
format: table
