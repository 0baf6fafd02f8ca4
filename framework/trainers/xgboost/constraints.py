"""XGBoost's parameters about single features, translated from the user's columns.

The two differ: a date column becomes five features, and a feature's name may not hold brackets.
"""

import json
import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

from framework.core.errors import ConfigError, suggest
from framework.data.header import key_of
from framework.data.schema import Schema

log = logging.getLogger(__name__)

MONOTONE = "monotone_constraints"
INTERACTION = "interaction_constraints"
NAMES = (MONOTONE, INTERACTION)


def for_features(params: Mapping[str, Any], schema: Schema) -> dict[str, Any]:
    """The run's constraints, or else those of its base model, in terms of the features.

    One that needs no translation keeps its spelling, which is part of the run's identity.
    """
    chosen = {**schema.constraints, **{name: params[name] for name in NAMES if name in params}}
    for name in sorted(chosen.keys() - params.keys()):
        log.info("Keeping the base model's %s. trainer.params.%s=[] would drop them.", name, name)
    for name, stored in schema.constraints.items():
        if params.get(name) and params[name] != stored:
            log.info("trainer.params.%s takes the place of all of the base model's: %s.", name, json.dumps(stored))
    if not schema.columns:
        return chosen
    features = _Features(schema)
    translate = {MONOTONE: _monotone, INTERACTION: _interaction}
    translated = {name: translate[name](value, features) for name, value in chosen.items()}
    if not schema.conventions.are_stored and _only_names_features(chosen.get(INTERACTION), features):
        translated[INTERACTION] = chosen[INTERACTION]  # in a run of format 1, a date's name is its moment alone
    return translated


def _only_names_features(groups: Any, features: "_Features") -> bool:
    return bool(groups) and all(item in features.names for group in _groups(groups) for item in group)


class _Features:
    """Finds the positions of the features that a column becomes."""

    def __init__(self, schema: Schema) -> None:
        self.names = schema.feature_names
        self.columns = list(schema.columns)
        self._by_column: dict[str, list[int]] = {}
        for position, (_, column) in enumerate(schema.features):
            self._by_column.setdefault(column, []).append(position)
        self._by_name = {name: [position] for position, name in enumerate(self.names)} | self._by_column
        self._by_key: dict[str, list[str]] = {}
        for name in self._by_name:
            self._by_key.setdefault(key_of(name), []).append(name)

    def named(self, name: object, parameter: str) -> list[int]:
        """The positions for a column's name, or for one feature's, such as `day weekday`."""
        matches = [str(name)] if str(name) in self._by_name else self._by_key.get(key_of(str(name)), [])
        if len(matches) != 1:
            raise ConfigError(
                f"trainer.params.{parameter}: the model has no column '{name}'. {suggest(str(name), self.columns)}"
            )
        return self._by_name[matches[0]]

    def at(self, position: int) -> list[int]:
        """The positions for the column with this number."""
        return self._by_column[self.columns[position]]


def _monotone(given: Any, features: _Features) -> Any:
    """Monotone constraints by feature name, or as given if that means the same."""
    if isinstance(given, Mapping):
        signs = [(features.named(name, MONOTONE), sign) for name, sign in given.items()]
    else:
        listed = _signs(given)
        if len(listed) > len(features.names):
            raise ConfigError(
                f"trainer.params.{MONOTONE} has {len(listed)} entries, and the model has {len(features.columns)} "
                f"columns. Give one for each of {', '.join(features.columns[:20])}, or name them: {{<column>:1}}."
            )
        if len(listed) > len(features.columns):
            return given  # it can only count the features
        signs = [(features.at(position), sign) for position, sign in enumerate(listed)]
    for positions, sign in signs:
        if sign and len(positions) > 1:
            log.warning(
                "%s holds for the moment in '%s'. Its month, day, weekday and hour stay free.",
                MONOTONE,
                features.names[positions[0]],
            )
    translated = {features.names[positions[0]]: sign for positions, sign in signs if sign}
    as_given = given if isinstance(given, Mapping) else dict(zip(features.names, _signs(given), strict=False))
    is_same = translated == {name: sign for name, sign in as_given.items() if sign}
    return given if is_same and set(as_given) <= set(features.names) else translated


def _signs(given: Any) -> list[int]:
    items = given if isinstance(given, list | tuple) else filter(None, re.split(r"[\s,()\[\]]+", str(given)))
    try:
        return [int(item) for item in items]
    except (TypeError, ValueError):
        raise ConfigError(f"trainer.params.{MONOTONE} is {given!r}. Write it as (1,0,-1) or {{<column>:1}}.") from None


def _interaction(given: Any, features: _Features) -> Any:
    """Interaction constraints by feature name, or as given if that means the same."""
    groups = _groups(given)
    numbers = [item for group in groups for item in group if isinstance(item, int)]
    if numbers and not 0 <= min(numbers) <= max(numbers) < len(features.columns):
        return given  # it can only count the features, and XGBoost checks that it does

    def names(item: object) -> list[str]:
        positions = features.at(item) if isinstance(item, int) else features.named(item, INTERACTION)
        return [features.names[position] for position in positions]

    translated = [[name for item in group for name in names(item)] for group in groups]
    as_given = [[features.names[item] if isinstance(item, int) else item for item in group] for group in groups]
    is_mixed = 0 < len(numbers) < sum(map(len, groups))
    return given if translated == as_given and not is_mixed else translated


def _groups(given: Any) -> Sequence[Sequence[Any]]:
    try:
        groups = json.loads(given or "[]") if isinstance(given, str) else given
    except ValueError:
        groups = None
    if not (isinstance(groups, list) and all(isinstance(group, list) for group in groups)):
        raise ConfigError(f"trainer.params.{INTERACTION} is {given!r}. Write it as [[<column>,<column>],...].")
    return groups
