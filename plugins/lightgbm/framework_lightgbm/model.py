"""An exported LightGBM model: `model.txt`, which plain LightGBM loads, and `schema.json`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from framework import ConfigError
from framework.tables import Engine, Forest, Schema, Scored, TableModel
from framework_lightgbm import evaluator, scorer
from framework_lightgbm.forest import forest_of

FILE = "model.txt"
_END = "end of trees\n"


def as_text(booster: lightgbm.Booster, rounds: int) -> str:
    """A model's first rounds as text, cut after the trees. What follows them names the threads and the latest seeds."""
    return booster.model_to_string(num_iteration=rounds).partition(_END)[0] + _END


class LightGBMModel(TableModel):
    """Scores tables with a LightGBM booster."""

    def __init__(self, folder: Path) -> None:
        if not (folder / FILE).exists():
            raise ConfigError("This model does not come from trainer=lightgbm. Choose one that does.")
        super().__init__(Schema.load(folder))
        self.booster = lightgbm.Booster(model_str=(folder / FILE).read_text(encoding="utf-8"))

    def score_features(self, features: Any) -> NDArray[Any]:
        if not features.shape[0]:
            return np.empty((0, len(self.classes)) if self.classes else 0)
        scores = np.asarray(self.booster.predict(features))
        return np.column_stack([1 - scores, scores]) if self.problem == "binary" else scores

    def explain_features(self, features: Any) -> NDArray[Any]:
        dense = features.toarray() if sparse.issparse(features) else features  # to LightGBM an absent feature is 0
        try:
            values = np.asarray(self.booster.predict(dense, pred_contrib=True))
        except lightgbm.basic.LightGBMError as error:  # as for linear trees
            raise ConfigError(f"LightGBM gives no contributions for this model: {error}") from error
        return values.reshape(len(values), len(self.classes), -1) if self.problem == "multiclass" else values

    def forest(self) -> Forest:
        return forest_of(self.booster)

    def engine(self) -> Engine:
        return Engine(f"lightgbm=={lightgbm.__version__}", FILE, Path(scorer.__file__))

    def training_metrics(self, params: Mapping[str, Any], scored: Scored) -> dict[str, float]:
        return evaluator.evaluate(params, scored, self.problem == "binary")

    def importance(self) -> Mapping[str, float]:
        gains = self.booster.feature_importance("gain")
        names = [name for name, _ in self.schema.features] or self.booster.feature_name()
        return {names[index]: float(gains[index] / gains.sum()) for index in np.argsort(-gains) if gains[index]}
