"""Keeps a model up with new data: take in batches, train on from the champion, compare and promote."""
