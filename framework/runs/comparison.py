"""Says which runs can be ranked against each other: those whose metric was measured on the same rows."""

import json
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from typing import TypeVar

from framework.core.errors import ConfigError, DamageError
from framework.runs import layout
from framework.runs.identity import Identity
from framework.runs.ledger import Ledger
from framework.storage import Store

T = TypeVar("T")

_MEANING = ("data.label", "data.classes", "data.weight", "data.group")
_SPLIT = ("data.valid_fraction", "data.split", "data.split_by", "data.time", "data.seed", "data.folds", "data.fold")


def rows_behind(run: Store, metric: str) -> str | None:
    """A text that two runs share only if they measure this metric on the same rows, with the same label.

    It is None if the run's identity has no hash of its rows, as with a program's own data loader.
    """
    identity = {}
    with suppress(ConfigError, DamageError):
        identity = Identity.stored_in(run, layout.IDENTITY) or {}
    side = metric.partition("/")[0]
    rows: object
    if f"evals.{side}" in identity:  # a script's own matrix
        rows = identity[f"evals.{side}"]
    elif side == "test":
        rows = Ledger.latest(run).facts.get("test_digest")
    elif side != "train" and "data.valid" in identity:
        rows = identity["data.valid"]
    else:
        rows = identity.get("data.train") and [identity.get(key) for key in ("data.train", *_SPLIT)]
    return json.dumps([rows, *map(identity.get, _MEANING)]) if rows else None


def in_groups(items: Iterable[T], key: Callable[[T], Hashable | None]) -> tuple[list[list[T]], list[T]]:
    """The groups of items that share a key, the largest first, and then the other items.

    An item that is alone with its key has nothing to be ranked against, unless no other item has a key.
    """
    by_key: dict[Hashable | None, list[T]] = {}
    for item in items:
        by_key.setdefault(key(item), []).append(item)
    rest = by_key.pop(None, [])
    groups = sorted(by_key.values(), key=len, reverse=True)
    if len(groups) == 1:
        return groups, rest
    return [group for group in groups if len(group) > 1], [group[0] for group in groups if len(group) == 1] + rest
