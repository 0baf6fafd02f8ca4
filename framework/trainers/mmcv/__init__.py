"""PyTorch models on MMEngine's Runner. Start at `trainer` and `session` for training, and at `model` for prediction."""

from framework.core import safe_yapf  # noqa: F401
