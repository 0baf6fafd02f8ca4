# Cross-validate: train one run for each fold, and report the mean and the spread of their metrics.
type: cv
folds: 5
format: table
