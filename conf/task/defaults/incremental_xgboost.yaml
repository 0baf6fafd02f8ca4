# @package _global_
# A few shallow trees a cycle did best on the flights table. See docs/incremental.md.
trainer:
  rounds: 30
  params:
    max_depth: 2
    eta: 0.2
