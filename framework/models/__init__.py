"""Finds, loads, applies and scores trained models, whichever trainer made them."""
