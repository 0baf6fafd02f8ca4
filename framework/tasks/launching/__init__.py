"""Runs jobs through Hydra: a command's one job, a sweep's, and a task's trials and folds.

`application.py` hands the command to Hydra. `launcher.py` drives Hydra's launcher, and `worker.py` is what that calls.
"""
