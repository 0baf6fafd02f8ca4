"""Tells the user what was read, and what looks wrong with it."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from framework.data import suspects
from framework.data.examples import Part
from framework.data.schema import Schema, unseen_note

if TYPE_CHECKING:
    from framework.data.dataset import Dataset

log = logging.getLogger(__name__)

_MOST_WARNINGS = 20


def class_counts(schema: Schema, part: Part | None) -> NDArray[np.intp]:
    """The number of rows of each class. Empty if the label has no classes."""
    labels = part.labels if part and schema.classes else np.empty(0)
    return np.bincount(labels.astype(np.intp), minlength=len(schema.classes))


def warnings_about(
    dataset: Dataset, unseen: Counter[str], notes: Iterable[str], counts: Sequence[NDArray[np.intp]]
) -> list[str]:
    """What looks wrong with the rows. `counts` are the `class_counts` of both sides."""
    return [
        *unseen_note(unseen),
        *suspects.unbalanced_classes(dataset.schema.classes, *counts),
        *suspects.warnings_for(dataset.schema, dataset.train, dataset.sizes[0]),
        *sorted(notes),
    ]


def describe(dataset: Dataset, warnings: Sequence[str]) -> None:
    """Log what was read, and the first of the warnings."""
    schema = dataset.schema
    facts = dataset.facts
    training_rows, validation_rows = dataset.sizes
    log.info("Read %s training and %s validation rows.", f"{training_rows:,}", f"{validation_rows:,}")
    if schema.width:
        log.info("Features: %d, by position.", schema.width)
    for kind in ("numeric", "category", "date"):
        if names := facts[f"{kind}_columns"]:
            noun = "columns" if len(names) > 1 else "column"
            log.info("%d %s %s: %s", len(names), kind, noun, _some(names))
    classes = f": {_some(schema.classes)}" if schema.classes else ""
    log.info("Label: %s (%s%s).", schema.label, schema.problem, classes)
    for warning in warnings[:_MOST_WARNINGS]:
        log.warning("%s", warning)
    if len(warnings) > _MOST_WARNINGS:
        log.warning("There are %d more warnings about columns.", len(warnings) - _MOST_WARNINGS)


def _some(names: Sequence[Any]) -> str:
    """The first few names, for a log line."""
    return ", ".join(map(str, names[:8])) + (", ..." if len(names) > 8 else "")
