"""What MLflow loads: a model that predicts from the raw columns of a data frame."""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd  # type: ignore[import-untyped]
from numpy.typing import NDArray

from framework.core.errors import ConfigError, DamageError
from framework.models.exporting.standalone.reading import Reader


def _load_pyfunc(folder: str) -> "Predictor":
    """The function that MLflow calls, by this name."""
    return Predictor(Path(folder))


class Predictor:
    """Encodes rows by the folder's `recipe.json`, and has the model's own library score them."""

    def __init__(self, folder: Path) -> None:
        self._recipe = json.loads((folder / "recipe.json").read_bytes())
        content = (folder / self._recipe["file"]).read_bytes()
        if sha256(content).hexdigest() != self._recipe["sha256"]:
            raise DamageError(f"{self._recipe['file']} is not the file that was exported. Export the model again.")
        self._score = import_module(".scorer", __package__).load(content)
        self._reader = Reader(**self._recipe["spelling"])

    def predict(self, model_input: Any, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """A frame in input order, with any id, `prediction` and one `probability_<class>` column a class."""
        rows = pd.DataFrame(model_input)
        features = self.features(rows)
        # Libraries disagree on the shape of no scores, so an empty frame is scored as one row that is then dropped.
        scores = self._score(features if len(rows) else np.zeros((1, features.shape[1]), np.float32))[: len(rows)]
        predicted = self._columns(scores)
        ids = _find(rows, filter(None, [self._recipe["id"]]))
        if ids.keys() & predicted.keys():
            raise ConfigError(f"The output has a column '{self._recipe['id']}' of its own. Leave out the ids.")
        return pd.DataFrame({name: column.array for name, column in ids.items()} | predicted, index=rows.index)

    def features(self, rows: pd.DataFrame) -> NDArray[np.float32]:
        """The matrix that the library scores."""
        if width := self._recipe["width"]:
            columns = [(name, column) for name, column in rows.items() if name not in self._recipe["not_features"]]
            if len(columns) != width:
                raise ConfigError(f"This model takes {width} features by position, and the data has {len(columns)}.")
            return np.column_stack([self._reader.numbers(str(name), column) for name, column in columns])
        wanted = self._recipe["columns"]
        found = _find(rows, wanted)
        if absent := [name for name in wanted if name not in found]:
            raise ConfigError(f"The data needs exactly one column for each of {', '.join(map(repr, absent[:10]))}.")
        features = [part for name, rules in wanted.items() for part in self._reader.features(name, found[name], rules)]
        return np.column_stack(features)

    def _columns(self, scores: NDArray[Any]) -> dict[str, Any]:
        classes, threshold = self._recipe["classes"], self._recipe["threshold"]
        if not classes:
            several = {f"prediction_{number}": each for number, each in enumerate(scores.T)} if scores.ndim > 1 else {}
            return several or {"prediction": scores}
        if self._recipe["is_binary"]:
            scores = np.column_stack([1 - scores, scores])
        chosen = scores.argmax(axis=1) if threshold is None else scores[:, 1].astype(np.float64) >= threshold
        probabilities = {f"probability_{name}": scores[:, number] for number, name in enumerate(classes)}
        return {"prediction": np.array(classes)[chosen.astype(np.intp)], **probabilities}


def _find(rows: pd.DataFrame, names: Iterable[str]) -> dict[str, pd.Series]:
    """The columns of these names, or else of their variants in case, spaces and underscores, where there is one."""
    wanted = set(names)
    exact, variants = defaultdict(list), defaultdict(list)
    for label, column in rows.items():
        if str(label) in wanted:
            exact[str(label)].append(column)
        else:
            variants[_simplified(str(label))].append(column)
    candidates = {name: exact[name] or variants[_simplified(name)] for name in wanted}
    return {name: columns[0] for name, columns in candidates.items() if len(columns) == 1}


def _simplified(name: str) -> str:
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFC", name).casefold())
