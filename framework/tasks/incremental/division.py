"""Divides a cycle's new rows into training and held-out ones."""

import logging
from collections.abc import Sequence

import numpy as np

from framework.contracts.settings import DataSettings
from framework.data import sides
from framework.data.sides import Keys, Sides
from framework.tasks.incremental.ledger import Entries, Ledger, Mask
from framework.tasks.incremental.rules import Rules
from framework.tasks.incremental.used import Batch

log = logging.getLogger(__name__)


def divided(batches: Sequence[Batch], entries: Entries, rules: Rules, ledger: Ledger) -> tuple[Sides, Mask]:
    """The rows' sides, and whether each one's id or entity counts as held out.

    A known id keeps its side, and so does a known entity. A row for which the two disagree is on neither side.
    """
    found = ledger.find(entries["id"])
    has_side = (found >= 0) | (entries["replaces"] > 0)
    own_side = np.where(found >= 0, ledger.held[found], entries["held"])
    is_known, known_side = ledger.sides_of(entries["entity"])

    held = entries["held"].copy()
    if rules.held_out and rules.held_out["split"] != "hash":
        # An entity that is new here follows a row that is corrected into it.
        fixed = has_side & ~is_known & (entries["entity"] > 0)
        follows = np.isin(entries["entity"], entries["entity"][fixed])
        held = _latest(batches, entries, rules, ~has_side & ~is_known & ~follows)
        held |= follows & ~np.isin(entries["entity"], entries["entity"][fixed & ~own_side])
    held = np.where(is_known, known_side, held)
    is_torn = has_side & (own_side != held) & bool(rules.split_by)
    if is_torn.any():
        log.warning(
            "%d corrected rows have a '%s' that is on the other side of the split. "
            "They remove the rows that they correct, and are neither trained on nor scored.",
            is_torn.sum(),
            rules.split_by,
        )
    held = np.where(has_side, own_side, held)
    return Sides(~held & ~is_torn, held & ~is_torn), held


def _latest(batches: Sequence[Batch], entries: Entries, rules: Rules, is_free: Mask) -> Mask:
    """The latest of the rows that have no side yet, over all batches."""
    held = np.zeros(len(entries), bool)
    if not is_free.any():
        return held
    keys = Keys.joined([Keys(each.rows.hashes, each.rows.units, each.rows.times) for each in batches])
    units = None if keys.units is None else keys.units[is_free]
    times = None if keys.times is None else keys.times[is_free]
    held[is_free] = sides.sides_of(rules.applied_to(DataSettings()), Keys(keys.rows[is_free], units, times)).valid
    if keys.times is not None and "trained_until" in rules.held_out:
        # No cycle knows the rows of a plain training, so any row of its period may be one of them.
        is_early = keys.times <= rules.held_out["trained_until"]
        held &= ~(is_early if keys.units is None else np.isin(keys.units, keys.units[is_early]))
    return held
