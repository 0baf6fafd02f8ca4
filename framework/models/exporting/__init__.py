"""Turns a model of tables into a form that runs where this package is not installed: ONNX, or an MLflow folder."""
