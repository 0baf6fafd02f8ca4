"""PyTorch models on MMEngine's Runner."""

from framework import safe_yapf  # noqa: F401
