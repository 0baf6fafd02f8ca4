defaults:
  - _self_
  - task: train
  - trainer: xgboost
  - preset: none
  - optional preset/trainers@_global_: ${preset}_${trainer}
  - optional task/defaults@_global_: ${task}_${trainer}
  - storage: local
  - retention: last
  - publishing: none
  - miner: none
  - platform: none
  - optional platform/tasks@_global_: ${platform}_${task}

run:
  name: null              # the folder under storage.url; by default the data's name and a hash of the settings
  work_dir: .framework    # local scratch, safe to delete between attempts
  output_dir: null        # where hooks write their files; by default inside work_dir
  from: null              # a stored run whose settings to start from, as a name or URL
  tags: {}                # free text to find the run by, as in run.tags.team=search

data:
  train: null             # a file, folder or glob, as a path or URL; by default a bundled sample of flights
  valid: null
  test: null              # scored once, with the exported model
  label: null
  drop: []
  weight: null
  group: null             # the query column, for ranking
  valid_fraction: 0.2     # held out when there is no data.valid
  split: hash             # hash: a row stays on its side as the table grows; last: the final rows; time: the latest
  split_by: null          # the column of an entity, such as a customer, whose rows stay on one side
  time: null              # the column for split=time
  seed: 0

model:
  name: null              # a model in the registry under storage.url; when publishing, by default the data's name
  threshold: null         # for two classes: a number, or f1 for the best one on the validation rows

monitor:                  # what "best" means
  metric: null            # by default the last validation metric, such as valid/auc
  mode: null              # min or max; known for the usual metrics

gate:                     # decides whether a new version becomes the champion
  type: conditions
  conditions: null        # by default: no worse than the champion on the monitored metric

hooks:                    # hooks.<name>=null removes one
  checkpoint:
    type: checkpoint
    every_seconds: 5
    every_n_steps: null   # replaces the timer
  early_stopping:
    type: early_stopping
    patience: null        # off
  history:
    type: history
  progress:
    type: progress
    every_n_steps: null   # for plain lines; by default one every 5 seconds
  export:
    type: export
    every_n_steps: null   # keeps model/ current during training
  publish:                # does nothing under publishing=none
    type: publish
  diagnosis:              # warns of a model that is worse than its best step, or than a constant
    type: diagnosis
  report:
    type: report
  sync:                   # uploads run.output_dir, which holds the log
    type: sync
    allow_patterns: []
    ignore_patterns: []
