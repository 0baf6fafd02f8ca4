"""Finds the examples that a model is unsure of, which are the ones worth labelling."""
