"""XGBoost on one machine.

Start at `trainer` for the command, at `script` for script mode, and at `model` for prediction.
"""
