"""A classifier's decision threshold: choosing it for an export, and overriding it for a prediction."""

import json
import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING

from framework.contracts import Model, ModelFiles
from framework.contracts.model import SCHEMA_FILE
from framework.contracts.settings import Threshold
from framework.core.errors import ConfigError
from framework.models.reference import load_files

if TYPE_CHECKING:
    import pyarrow as pa

log = logging.getLogger(__name__)


def with_best_threshold(files: ModelFiles, held_out: "Iterable[pa.Table]") -> ModelFiles:
    """A model's files, with the threshold in its schema that has the best F1 on these rows."""
    from framework.models import metrics, scoring

    scored = scoring.score(load_files(files), held_out)
    threshold = metrics.best_threshold(scored.truth, scored.scores, scored.weights)
    log.info("Threshold: %.4g, which has the best F1 on the validation rows.", threshold)
    schema = json.loads(files[SCHEMA_FILE]) | {"threshold": threshold}
    return files | {SCHEMA_FILE: (json.dumps(schema, indent=2, ensure_ascii=False) + "\n").encode()}


def override(model: Model, given: Threshold | None) -> None:
    """Let a number in `model.threshold` replace a loaded model's own threshold.

    `f1` leaves a stored threshold as it is, so that one file of settings serves training and prediction.
    """
    if given is None:
        return
    if model.problem != "binary":
        raise ConfigError(f"model.threshold decides between two classes, and this model is {model.problem}. Remove it.")
    if given != "f1":
        model.threshold = given
    elif model.threshold is None:
        raise ConfigError("model.threshold=f1 is chosen in training, and this model has no threshold. Give a number.")
