"""Makes a miner look for hard rows where a model with a threshold changes its decision."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray


def centred(probabilities: NDArray[Any], threshold: float | None) -> NDArray[Any]:
    """The probabilities of two classes with their odds scaled, so that a row at the threshold has 0.5 for each.

    Miners take 0.5 for the greatest doubt, but under a threshold of 0.05 such a row is a clear case.
    """
    if threshold is None:
        return probabilities
    scaled: NDArray[Any] = probabilities * [threshold, 1 - threshold]
    scaled /= scaled.sum(axis=1, keepdims=True)
    return scaled
