"""Says which runs can be ranked against each other: those whose metric was measured on the same rows."""

import json
from collections.abc import Callable, Collection, Hashable, Iterable
from contextlib import suppress
from typing import TypeVar

from framework.contracts.facts import Facts
from framework.core.errors import ConfigError, DamageError
from framework.runs import layout, status
from framework.runs.identity import Identity
from framework.runs.ledger import Ledger
from framework.storage import Store

T = TypeVar("T")

_MEANING = ("data.label", "data.classes", "data.weight", "data.group")
_SPLIT = ("data.valid_fraction", "data.split", "data.split_by", "data.time", "data.seed", "data.folds", "data.fold")
_SHAPED_BY = {
    "quantile": ("quantile_alpha", "alpha"),
    "expectile": ("expectile_alpha",),
    "mphe": ("huber_slope",),
    "huber": ("alpha",),
    "fair": ("fair_c",),
    "tweedie": ("tweedie_variance_power",),
    "aft-nloglik": ("aft_loss_distribution", "aft_loss_distribution_scale"),
}
"""The metrics whose formula has one of the trainer's parameters in it, as XGBoost and LightGBM name them."""


def rows_behind(run: Store, metric: str) -> frozenset[str]:
    """Texts that stand for this metric on the run's rows. Two runs that share any of them can be ranked together.

    There is none if the run has no hash of its rows, as with a program's own data loader.
    """
    identity = {}
    with suppress(ConfigError, DamageError):
        identity = Identity.stored_in(run, layout.IDENTITY) or {}
    facts = Facts.of(Ledger.latest(run).facts)
    side, _, name = metric.partition("/")
    rows: list[object]
    if f"evals.{side}" in identity:  # a script's own matrix
        rows = [identity[f"evals.{side}"]]
    elif side == "test":
        rows = [facts.test_digest]
    elif side != "train" and "data.valid" in identity:
        rows = [identity["data.valid"]]
    else:
        rows = [identity.get("data.train") and [identity.get(key) for key in ("data.train", *_SPLIT)]]
    if side == "valid" and facts.validation_digest:
        # The hashes above cover the features, so they differ for runs that drop or transform columns of one input.
        data = status.settings(run).get("data") or {}
        rows.append([data.get("valid") or data.get("train"), facts.validation_digest])
    meaning = [
        *map(identity.get, _MEANING),
        *(identity.get(f"trainer.params.{key}") for key in _SHAPED_BY.get(name, ())),
    ]
    return frozenset(json.dumps([each, *meaning]) for each in rows if each)


def in_groups(items: Iterable[T], keys: Callable[[T], Collection[Hashable]]) -> tuple[list[list[T]], list[T]]:
    """The groups of items that are linked by shared keys, the largest first, and then the other items.

    An item that shares no key has nothing to be ranked against, unless no other item has any.
    """
    from scipy.cluster.hierarchy import DisjointSet

    listed = list(items)
    linked = DisjointSet(range(len(listed)))
    first_with: dict[Hashable, int] = {}
    for number, item in enumerate(listed):
        for key in keys(item):
            linked.merge(first_with.setdefault(key, number), number)
    members = [[listed[number] for number in sorted(each)] for each in sorted(linked.subsets(), key=min)]
    groups = sorted((group for group in members if keys(group[0])), key=len, reverse=True)
    rest = [item for item in listed if not keys(item)]
    if len(groups) == 1:
        return groups, rest
    return [group for group in groups if len(group) > 1], [group[0] for group in groups if len(group) == 1] + rest
