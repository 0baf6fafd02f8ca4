# Score models on labelled rows.
type: evaluate
models: ${run.name}  # a list of model references
input: null
format: table
