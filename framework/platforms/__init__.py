"""Presets for the platforms that run jobs. Each turns its platform's conventions into settings and a hook."""
