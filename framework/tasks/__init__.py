"""What each command does, one file a task. `execution.py` runs a job's task."""
