# @package _global_
# Three runs. Compare them with task=report.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      trainer.params.max_depth: 2,4,6
trainer:
  params:
    eta: 0.05
