# @package _global_
defaults:
  - good_xgboost
