# Write predictions for new rows.
type: predict
model: ${run.name}  # a model reference
input: null
output: predictions.csv  # or .tsv or .parquet
keep: []  # input columns to copy
