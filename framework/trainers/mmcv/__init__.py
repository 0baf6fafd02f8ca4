"""PyTorch models on MMEngine's Runner."""

from framework import uncached_yapf  # noqa: F401
