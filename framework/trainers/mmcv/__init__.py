"""PyTorch models on MMEngine's Runner."""

from framework.core import safe_yapf  # noqa: F401
