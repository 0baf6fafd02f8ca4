# @package _global_
# Slow learning with early stopping on AUC. The best checkpoint stays, and the model goes to the registry.
defaults:
  - override /retention: best
  - override /publishing: registry
trainer:
  rounds: 2000
  params:
    eta: 0.05
    max_depth: 5
    subsample: 0.8
    eval_metric: [logloss, auc]
hooks:
  early_stopping:
    patience: 30
