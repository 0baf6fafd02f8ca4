"""`task=tune`. Start with `task.py`."""
