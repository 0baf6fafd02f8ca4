# Search for the best settings. The command's sweep expressions are the search space. Needs the extra `tune`.
type: tune
trials: 30  # raise it to extend a study
seed: 0
batch: 1  # trials proposed at a time, which a launcher can run in parallel
pruner: halving  # or none
folds: null  # score each trial by cross-validation
format: table
