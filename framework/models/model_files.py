"""Tells an export's files from those that people have put beside it."""

import json
from collections.abc import Collection

SCHEMA = "schema.json"
_WEIGHTS = {"xgboost": "model.ubj", "mmcv": "model.safetensors", "lightgbm": "model.txt"}
_PLAIN_XGBOOST = ("model.ubj", "model.json")
_FOR_OPENMMLAB = "model.pth"
MODEL_FILES = frozenset({*_WEIGHTS.values(), *_PLAIN_XGBOOST, _FOR_OPENMMLAB})
"""The names under which a model's weights are loaded."""


def exported_with(schema: bytes | None) -> set[str] | None:
    """The names of the export that has this schema. None for a file of someone else's, or an unknown trainer."""
    try:
        fields = json.loads(schema or b"")
        return {SCHEMA, _WEIGHTS[fields["trainer"]], *([_FOR_OPENMMLAB] if fields.get("pth") else [])}
    except (ValueError, KeyError, TypeError, RecursionError):
        return None


def strays(names: Collection[str], schema: bytes | None) -> list[str]:
    """The files that are certainly no part of the model, such as `model.ipynb` beside a whole export."""
    if schema is None:
        plain = next((name for name in _PLAIN_XGBOOST if name in names), None)
        return sorted(set(names) - {plain}) if plain else []
    exported = exported_with(schema)
    return sorted(set(names) - exported) if exported and exported - {_FOR_OPENMMLAB} <= set(names) else []
