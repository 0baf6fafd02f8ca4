"""Checkpoints on a store that cannot rename. docs/checkpoints.md states the guarantees and the format."""
