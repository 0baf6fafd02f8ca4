# Write predictions for new rows.
type: predict
model: ${run.name}  # a model reference
input: null
output: predictions.csv  # or .tsv or .parquet
keep: []  # input columns to copy
explain: false  # add each column's contribution to the score
hard_folder: null  # with a miner, a path or URL that gets the hard rows, for labelling
