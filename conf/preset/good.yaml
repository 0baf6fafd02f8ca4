# @package _global_
# A model worth keeping, without tuning. Each trainer's own values are in preset/trainers/good_<trainer>.yaml.
data:
  identifiers: drop
hooks:
  early_stopping:
    patience: 100
