"""Hydra in, plain values out. Hydra only composes here: it runs nothing and writes no files, so it leaks no secret."""

from framework.config.composer import Composer, masked

__all__ = ["Composer", "masked"]
