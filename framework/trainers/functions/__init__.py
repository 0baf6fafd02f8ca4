"""Tells users' functions apart by what they compute, without calling them."""
