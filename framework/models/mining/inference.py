"""`Inference`, which adds hard example mining to any Python model."""

from collections.abc import Callable, Mapping
from typing import Any

from framework.contracts import Miner
from framework.core.errors import ConfigError
from framework.models.mining.centring import centred
from framework.models.predictor import Predictor
from framework.registry import MINERS

_BOX_FIELDS = 6
_SCORE = 4  # its position among the fields of a box


class Inference:
    """Calls a model on one example, and says whether the example is hard.

    `model` is a function or has `predict`. After `postprocess`, its result is class probabilities, boxes as rows of
    `[x0, y0, x1, y1, score, class]`, or the triple (classes, scores, boxes).
    `miner` is a Miner, its name, or its settings such as `{"type": "ibt", "threshold_img": 0.9}`.
    If `model` comes from `framework.load` and has a threshold, the hard examples are those near that.
    """

    def __init__(
        self,
        model: Any,
        miner: Miner | str | Mapping[str, Any] = "threshold",
        preprocess: Callable[[Any], Any] | None = None,
        postprocess: Callable[[Any], Any] | None = None,
    ) -> None:
        self._steps = [step for step in (preprocess, getattr(model, "predict", model), postprocess) if step is not None]
        owner = getattr(model, "__self__", model)  # it may be given as its `predict`
        self._loaded = owner.model if isinstance(owner, Predictor) else None
        settings = {"type": miner} if isinstance(miner, str) else miner
        self._miner: Miner = settings if isinstance(settings, Miner) else MINERS.build(settings, "miner")

    def __call__(self, example: Any) -> tuple[Any, bool]:
        """Run the model on one example. Returns its result after `postprocess`, and whether the example is hard."""
        result = example
        for step in self._steps:
            result = step(result)
        return result, self._is_hard(result)

    def _is_hard(self, result: Any) -> bool:
        import numpy as np

        if hasattr(result, "column_names"):  # from `framework.load`
            result = np.array([result[n] for n in result.column_names if n.startswith("probability_")]).T
            is_triple = False
        else:
            is_triple = (
                isinstance(result, tuple | list) and len(result) == 3 and _numbers(result[2]).shape[-1:] in ((4,), (0,))
            )
        if result is None:
            result = []  # nothing was detected
        values = _numbers(result[1] if is_triple else result)
        if is_triple or _are_boxes(values):
            scores = values.ravel() if is_triple else values.reshape(-1, _BOX_FIELDS)[:, _SCORE]
            return bool(self._miner.of_boxes(scores, np.zeros(len(scores), np.intp), 1)[0])
        is_vector = values.size == max(values.shape, default=0) > 1
        if is_vector and values.min() >= 0 and abs(values.sum() - 1) < 1e-3:
            threshold = self._loaded.threshold if self._loaded and values.size == 2 else None
            return bool(self._miner.of_probabilities(centred(values.reshape(1, -1), threshold))[0])
        raise ConfigError(
            f"A result of the shape {values.shape} is neither one example's class probabilities nor its boxes. "
            "Convert it with `postprocess`."
        )


def _are_boxes(values: Any) -> bool:
    """Whether an array holds detected boxes.

    Probabilities or logits for six classes have a box's shape, but not its score, class and area.
    """
    if values.shape == (0,):
        return True  # nothing was detected
    if values.ndim < 2 or values.shape[-1] != _BOX_FIELDS:
        return False
    left, top, right, bottom, scores, classes = values.reshape(-1, _BOX_FIELDS).T
    could_be_probabilities = len(scores) == 1 and abs(values.sum() - 1) < 1e-3 and not (right > left and bottom > top)
    return not could_be_probabilities and bool(((scores >= 0) & (scores <= 1) & (classes % 1 == 0)).all())


def _numbers(value: Any) -> Any:
    """A list, array or tensor as a NumPy array of floats."""
    import numpy as np

    try:
        array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
        return array if array.dtype.kind == "f" else array.astype(float)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"A miner cannot read this result: {error}. Convert it with `postprocess`.") from error
