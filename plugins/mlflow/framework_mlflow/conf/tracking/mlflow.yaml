# @package _global_
hooks:
  mlflow:
    type: mlflow
    tracking_uri: ${oc.env:MLFLOW_TRACKING_URI,'sqlite:///mlflow.db'}
    experiment: Default
