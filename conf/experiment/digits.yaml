# @package _global_
# A small network on the bundled handwritten digits, with a checkpoint each epoch. Needs the extra `mmcv`.
defaults:
  - override /trainer: mmcv
trainer:
  epochs: 3
hooks:
  checkpoint:
    every_n_epochs: 1
