"""The focal loss."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from framework.contracts import Objective

Array = NDArray[np.float64]

_TINY = 1e-16


class Focal(Objective):
    """The loss `-(1 - p)^gamma * log(p)`, where p is the true class's probability. Easy rows count for less.

    For two classes, `alpha` weighs the second and `1 - alpha` the first.
    """

    def __init__(
        self,
        gamma: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 2.0,
        alpha: Annotated[float, Field(gt=0, lt=1)] | None = None,
    ) -> None:
        self._gamma = gamma
        self._alpha = alpha
        self.problems = ("binary", "multiclass") if alpha is None else ("binary",)

    def __call__(self, truth: Array, margins: Array) -> tuple[Array, Array]:
        if margins.ndim == 2:
            is_true = truth[:, None] == np.arange(margins.shape[1])
            shifted = margins - margins.max(axis=1, keepdims=True)
            logs = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
            return self._derivatives(logs[is_true][:, None], np.exp(logs) - is_true)
        signs = 2 * truth - 1
        log_p = -np.logaddexp(0, -signs * margins)
        first, second = self._derivatives(log_p, signs * np.expm1(log_p))
        if self._alpha is None:
            return first, second
        shares = np.where(truth == 1, self._alpha, 1 - self._alpha)
        return first * shares, second * shares

    def _derivatives(self, log_p: Array, errors: Array) -> tuple[Array, Array]:
        """The derivatives from log(p) and from the log loss's gradient, which is probability minus truth."""
        gamma = self._gamma
        log_p = np.minimum(log_p, -_TINY)
        p, rest = np.exp(log_p), -np.expm1(log_p)
        ratio = -p * log_p / rest
        focus = rest**gamma
        scale = focus * (1 + gamma * ratio)
        # This term is negative for rows that are far wrong, where the loss is concave. Without it their step is finite.
        bend = np.maximum(gamma * p * focus / rest * (2 + log_p + (gamma - 1) * ratio), 0)
        sizes = np.abs(errors)
        return scale * errors, np.maximum(scale * sizes * (1 - sizes) + bend * errors**2, _TINY)
