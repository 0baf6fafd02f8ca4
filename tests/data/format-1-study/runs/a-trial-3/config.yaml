# format: 1
run:
  name: a-trial-3
  work_dir: .framework
  output_dir: null
data:
  train: penguins.csv
  valid: null
  test: null
  label: species
  drop: []
  weight: null
  group: null
  valid_fraction: 0.2
  split: hash
  split_by: null
  time: null
  seed: 0
model:
  name: null
  threshold: null
monitor:
  metric: valid/mlogloss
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
  saboteur:
    type: saboteur
    action: SIGTERM
    step: 3
    drained: true
    run: -trial-3
task:
  type: train
trainer:
  type: xgboost
  rounds: 6
  base_model: null
  training_metrics: false
  params:
    eta: 0.4466
  objective: null
  metrics: null
  classifier_metrics: null
  schedule: null
storage:
  url: runs
  protocol: null
  options: {}
  retry_seconds: 300
retention:
  type: rules
  keep_last: 1
publishing: {}
miner: {}
custom_imports: devtools.saboteur
