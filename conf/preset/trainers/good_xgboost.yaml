# @package _global_
# docs/benchmarks.md says how these were chosen.
trainer:
  rounds: 5000  # only a limit, since early stopping ends the run
  classifier_metrics: [auc]
  params:
    eta: 0.05  # XGBoost prefers the name learning_rate, so a user's value wins under either name
    subsample: 0.7
    colsample_bynode: 0.5
    max_cat_threshold: 8
