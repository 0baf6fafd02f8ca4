"""Keeps the gate from scoring the champion on rows that it trained on."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from framework.contracts import Model, Release, Source
from framework.contracts.facts import Facts
from framework.contracts.settings import DataSettings
from framework.core.errors import ConfigError
from framework.data import keys, missing, split
from framework.data.conventions import inheriting
from framework.data.examples import Examples
from framework.data.header import spelled_as
from framework.data.held_out import HeldOut
from framework.data.model import TableModel
from framework.data.sides import Mask
from framework.storage import Storage

log = logging.getLogger(__name__)

Split = Mapping[str, Any]
"""How a model's validation rows were chosen, as `Facts.split` holds it."""


def unseen_by(champion: Model, its_facts: Mapping[str, Any], release: Release) -> Release:
    """The release, with only those held-out rows that the champion's split holds out too.

    The two differ once a setting of the split has changed, or the columns from which a row's side follows.
    """
    facts = Facts.of(release.facts)
    ours = facts.split
    theirs = Facts.of(its_facts).split
    if not (ours and release.held_out) or ours == theirs:
        return release
    if theirs and _can_be_repeated(theirs) and isinstance(champion, TableModel) and champion.label == facts.label:
        held = HeldOut.of(release.held_out)

        with suppress(ConfigError):  # the gate says why the champion cannot read these rows
            masks = [_held_out_by(champion, theirs, batch) for batch in filter(len, held.as_written())]
            if theirs.get("rows") not in (None, ours.get("rows")):
                masks = _of_later_entities(masks, held, theirs["split_by"])
            if any(mask.any() for mask in masks):
                _warn_if_laxer(theirs, ours)
                return replace(release, held_out=replace(held, as_written=partial(_selected, held, masks)))
    log.warning("The champion was split another way, so it may have trained on the gate's rows. Set data.valid.")
    return release


def _selected(held: HeldOut, masks: Sequence[Mask]) -> Iterator[pa.Table]:
    return (batch.filter(mask) for batch, mask in zip(filter(len, held.as_written()), masks, strict=True))


def _of_later_entities(is_later: Sequence[Mask], held: HeldOut, column: str) -> list[Mask]:
    """Narrow the rows after a champion's training to those of entities that have no earlier row.

    In the champion's table, any other entity may have ended early enough to be trained on.
    """
    entities = [keys.hashes_of(batch, column, "data.split_by") for batch in filter(len, held())]
    known = np.concatenate(entities)[~np.concatenate(is_later)]
    return [~np.isin(each, known) for each in entities]


def _can_be_repeated(theirs: Split) -> bool:
    """Whether a split tells the side of any row, without the rest of the table that it was made for."""
    return "trained_until" in theirs or (theirs["split"] == "hash" and "folds" not in theirs)


def _held_out_by(champion: TableModel, theirs: Split, batch: pa.Table) -> Mask:
    """The rows that the champion's split keeps out of training."""
    conventions = champion.schema.conventions
    if "trained_until" in theirs:
        times = keys.times_of(missing.nulled(batch, conventions), theirs["time"], conventions)
        return times > float(theirs["trained_until"])
    settings = DataSettings(valid_fraction=theirs["valid_fraction"], seed=theirs["seed"])
    if entity := theirs.get("split_by"):
        entities = keys.hashes_of(missing.nulled(batch, conventions), entity, "data.split_by")
        return split.validation_rows(settings, entities, entities)
    source = Source(Storage().root, "data", inheriting(settings, conventions))
    examples = Examples(source, [spelled_as(batch, [champion.label])])
    examples.convert(champion.schema, infer_types=False)
    return split.validation_rows(settings, examples.hashes, examples.group_hashes)


def _warn_if_laxer(theirs: Split, ours: Split) -> None:
    """Warn if the champion has learnt from the entities or the period of the gate's rows, unlike the candidate."""
    if ours.get("split_by") not in (None, theirs.get("split_by")):
        seen = f"rows with the same '{ours['split_by']}'"
    elif ours.get("time") not in (None, theirs.get("time")):
        seen = "rows of the same period"
    else:
        return
    log.warning(
        "The champion was split another way, and may have trained on %s as the gate's rows, which favours it. "
        "Give rows that are new to both as data.valid, or choose the champion with task=promote.",
        seen,
    )
