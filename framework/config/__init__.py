"""Turns YAML files and overrides into a checked `Job`: `composer.py` makes plain values, and `job.py` builds them.

Hydra only composes here. It runs nothing and writes no files, so it leaks no secret.
"""

from framework.config.composer import Composer, masked

__all__ = ["Composer", "masked"]
