"""Sends finished models to the registry and beyond, past a gate and with a card."""
