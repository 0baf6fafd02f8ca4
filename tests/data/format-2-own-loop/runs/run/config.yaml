# format: 1
run:
  name: run
  work_dir: .framework
  output_dir: null
model:
  name: null
monitor:
  metric: null
  mode: null
gate:
  type: conditions
  conditions: null
hooks:
  checkpoint:
    type: checkpoint
    every_seconds: 5
    every_n_steps: 1
  early_stopping:
    type: early_stopping
    patience: null
  history:
    type: history
  progress: null
  export:
    type: export
    every_n_steps: null
  publish:
    type: publish
  report: null
  sync: null
  saboteur:
    type: saboteur
    action: SIGTERM
    step: 6
    drained: true
task:
  type: train
  format: table
trainer:
  type: torch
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
