"""Runs inside a user's own program, which keeps its training code and gains checkpoints, retention and sync."""
