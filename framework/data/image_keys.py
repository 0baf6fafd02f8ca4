"""Warns of the `data` settings that are set, and have no effect on a trainer of images."""

import logging
from collections.abc import Collection
from dataclasses import fields

from framework.contracts.settings import DataSettings
from framework.data.images import LABEL

log = logging.getLogger(__name__)

_FOR_READING = ("options", "slice_of")
_FOR_SIDES = ("train", "valid", "valid_fraction", "split", "seed")
_TRUE_OF_A_CLASSIFIER = {"label": LABEL, "problem": "classification"}
_FOR_TABLES = "it is for tables, and an image's class is its folder or index entry."


def warn_of_ignored(
    data: DataSettings, reason: str = _FOR_TABLES, *, used: Collection[str] = _FOR_SIDES, classifies: bool = True
) -> None:
    """Warn of each `data` setting that is set and is not among the `used` ones, with the `reason`.

    For a trainer that `classifies`, a setting that only states what is true anyway gets no warning.
    """
    defaults = DataSettings()
    true_anyway = _TRUE_OF_A_CLASSIFIER if classifies else {}
    for name in (field.name for field in fields(DataSettings) if field.name not in (*used, *_FOR_READING)):
        if getattr(data, name) not in (getattr(defaults, name), true_anyway.get(name), [], ()):
            log.warning("data.%s is ignored: %s", name, reason)
