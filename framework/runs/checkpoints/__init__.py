"""Writes, reads and prunes checkpoints, on a store that cannot rename.

`committer.py` writes them, and `reader.py` restores them. `retention.py` decides which ones stay, and `pruner.py` when
the others are deleted. `manifest.py`, `journal.py` and `contents.py` define the format, which docs/checkpoints.md
states with its guarantees. `cache.py` keeps the files that only make a resume quicker.
"""
