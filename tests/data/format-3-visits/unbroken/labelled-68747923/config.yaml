# format: 1
run:
  name: null
  work_dir: .framework
  output_dir: null
data:
  train: labelled.csv
  valid: null
  test: null
  label: high
  drop: []
  weight: null
  group: null
  valid_fraction: 0.2
  split: hash
  split_by: guest
  time: null
  seed: 0
  id: key
  missing:
  - '-999'
  folds: 3
  fold: 2
  transforms:
  - weeks
model:
  name: null
  threshold: f1
monitor:
  metric: valid/logloss
  mode: min
gate:
  type: conditions
  conditions: null
hooks:
  checkpoint:
    type: checkpoint
    every_seconds: 5
    every_n_steps: null
  early_stopping:
    type: early_stopping
    patience: null
  history:
    type: history
  progress:
    type: progress
    every_n_steps: null
  export:
    type: export
    every_n_steps: null
  publish:
    type: publish
  diagnosis:
    type: diagnosis
  report: null
  sync: null
task:
  type: train
  format: table
trainer:
  type: xgboost
  rounds: 6
  base_model: null
  training_metrics: false
  params: {}
  objective: null
  metrics: []
  classifier_metrics: []
  schedule: null
storage:
  url: unbroken
  protocol: null
  options: {}
  retry_seconds: 300
retention:
  type: rules
  keep_last: 1
publishing: {}
miner: {}
