"""Under `data.id`, tells the inbox's new rows from corrected ones and from those that are known as they are."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from framework.core.errors import ConfigError
from framework.data import split
from framework.data.columns import as_text
from framework.data.split import Hashes
from framework.tasks.incremental import ledger
from framework.tasks.incremental.cycles import Cycles
from framework.tasks.incremental.intake import Intake
from framework.tasks.incremental.ledger import Entries, Ledger, Mask
from framework.tasks.incremental.used import Batch, Match, Used

log = logging.getLogger(__name__)

_IDS_TRIED = 200
_MOST_DIGITS = 24


class Corrections:
    """Sifts batches by their ids. Of two rows with one id, the later line counts, or else the later file by name."""

    def __init__(self, cycles: Cycles, used: Used, intake: Intake) -> None:
        self._cycles = cycles
        self._used = used
        self._intake = intake

    def sift(self, batches: Sequence[Batch]) -> list[Batch]:
        """Each batch with only its new and corrected rows, and with a count of the corrected ones."""
        if not batches:
            return []
        rules, label = self._intake.rules, str(self._intake.label)
        known = self._cycles.ledger(batches[0].rows.table, rules, label)
        parts = [ledger.entries_of(batch.rows.table, rules, label, batch.rows.held) for batch in batches]
        contents = [_contents(part) for part in parts]
        matches = self._used.matches(batches, known.cycles_without_ids)
        self._place(batches, parts, matches, known)
        form = ledger.form_of(batches[0].rows.table, rules, label)
        is_stale = np.concatenate([self._unchanged(*each, form, known) for each in zip(batches, parts, strict=True)])
        entries = np.concatenate(parts)
        owners = np.repeat(np.arange(len(batches)), [len(part) for part in parts])
        found = known.find(entries["id"])
        for batch, part in zip(batches, parts, strict=True):
            _warn_of_other_zeros(batch, str(rules.id), known.find(part["id"]) < 0, known)

        is_last, has_rival = _last_of_each(entries, ~is_stale)
        _warn_of_overruled(batches, entries, owners, is_last, ~is_stale)
        is_same = (found >= 0) & (known.values[found] == entries["value"])
        is_same |= (found < 0) & np.concatenate([match.used for match in matches])
        is_changed = is_last & ~is_same
        is_corrected = is_changed & ((found >= 0) | (entries["replaces"] > 0) | has_rival)
        is_taken = is_changed | self._still_to_learn(known, found, owners, is_corrected, is_same, entries["id"])

        sifted = []
        ends = np.cumsum([len(part) for part in parts])
        for batch, part, content, match, end in zip(batches, parts, contents, matches, ends, strict=True):
            span = slice(end - len(part), end)
            taken, corrected = is_taken[span], is_corrected[span]
            counts = {"rows": int(taken.sum()), "corrected": int(corrected.sum())}
            if relabelled := int((match.relabelled & taken & ~corrected).sum()):
                counts["relabelled"] = relabelled
            rows = replace(batch.rows, held=part["held"]).filter(taken)
            sources = [source.name for source in match.contradicts] if relabelled else []
            sifted.append(
                Batch(batch.record | counts | {"form": form}, rows, sources, part["replaces"][taken], content)
            )
        return sifted

    def _unchanged(self, batch: Batch, entries: Entries, form: str, known: Ledger) -> Mask:
        """The rows that a file had as they are when it was last taken. They must not undo a correction since."""
        last = self._used.last_named(batch.record["name"])
        if not last:
            return np.zeros(len(entries), bool)
        if "contents" not in last:
            return np.arange(len(entries)) < self._used.used_start(batch)
        if last["sha256"] == batch.record["sha256"]:
            return np.ones(len(entries), bool)
        is_last, _ = _last_of_each(entries, np.ones(len(entries), bool))
        # Hashes over other columns compare with nothing, so then any value that the id has had counts as the file's.
        before = self._cycles.contents(last) if last["form"] == form else _pairs(known.entries)
        is_same = is_last & np.isin(_pairs(entries), before)
        return np.isin(entries["id"], entries["id"][is_same])

    def _still_to_learn(
        self,
        known: Ledger,
        found: NDArray[np.intp],
        owners: NDArray[np.intp],
        is_corrected: Mask,
        is_same: Mask,
        ids: Hashes,
    ) -> Mask:
        """The unchanged rows of a rejected or rolled-back cycle, in a file that corrects that cycle's other rows."""
        firsts = known.first_cycles[found]
        is_due = np.zeros(len(found), bool)
        for number in np.unique(firsts[is_corrected & (found >= 0)]).tolist():
            if not self._used.is_learnt(number):
                is_its = firsts == number
                is_due |= is_its & is_same & np.isin(owners, owners[is_its & is_corrected])
        for number in np.unique(known.last_cycles[found[is_due]]).tolist():
            if self._used.is_learnt(number):
                is_due &= known.last_cycles[found] != number
        due = np.flatnonzero(is_due & ~np.isin(ids, ids[is_corrected]))
        is_due[:] = False
        is_due[due[np.unique(ids[due], return_index=True)[1]]] = True
        return is_due

    def _place(
        self, batches: Sequence[Batch], parts: Sequence[Entries], matches: Sequence[Match], known: Ledger
    ) -> None:
        """Note in the entries which row without an id each one relabels, if only one has its features."""
        features, places = [], []
        for number in sorted({source.cycle or 0 for match in matches for source in match.contradicts}):
            for part in ("train", "held"):
                with suppress(ConfigError):  # the side is empty, or the model has other columns or classes by now
                    features.append(self._intake.reread(self._cycles.rows(number, part)).feature_hashes)
                    places.append(ledger.places(number, part == "held", len(features[-1])))
        if not features:
            return
        distinct, firsts, counts = np.unique(np.concatenate(features), return_index=True, return_counts=True)
        single = np.append(np.where(counts == 1, np.concatenate(places)[firsts], 0), np.uint64(0))
        single[known.heirs_of(single) > 0] = 0
        for batch, entries, match in zip(batches, parts, matches, strict=True):
            place = single[ledger.positions_in(distinct, batch.rows.feature_hashes)]
            is_heir = match.relabelled & (place > 0) & (known.find(entries["id"]) < 0)
            entries["replaces"][is_heir] = place[is_heir]
            entries["held"][is_heir] = ledger.is_held(place[is_heir])


def _pairs(entries: Entries) -> Hashes:
    return split.combine([entries["id"], entries["value"]])


def _contents(entries: Entries) -> Hashes:
    """What a file says: a hash of each id with its last value there."""
    return np.sort(_pairs(entries[_last_of_each(entries, np.ones(len(entries), bool))[0]]))


def _last_of_each(entries: Entries, among: Mask) -> tuple[Mask, Mask]:
    """Among some entries, the last one of each id, and those of them that follow another value."""
    positions = np.flatnonzero(among)[::-1]
    _, firsts, groups = np.unique(entries["id"][positions], return_index=True, return_inverse=True)
    winners = positions[firsts][groups]
    is_last, has_rival = np.zeros((2, len(entries)), bool)
    is_last[winners] = True
    has_rival[winners[entries["value"][positions] != entries["value"][winners]]] = True
    return is_last, has_rival


def _warn_of_other_zeros(batch: Batch, column: str, is_new: Mask, known: Ledger) -> None:
    """Warn of a new id that is a known one but for leading zeros, which spreadsheets and pandas drop."""
    texts = as_text(batch.rows.table.select([column]).filter(is_new), column)[0]
    numbers = [text for text in texts[:_IDS_TRIED] if text.isdecimal()]
    pairs = [(text, text.lstrip("0").zfill(width)) for text in numbers for width in range(1, _MOST_DIGITS + 1)]
    hashes = split.of_text([other for _, other in pairs], np.arange(len(pairs), dtype=np.int32))
    for position in np.flatnonzero(known.find(hashes) >= 0)[:1]:
        log.warning(
            "%s: the id '%s' counts as a new row, and does not correct '%s'. If they are one, restore the zeros.",
            batch.record["name"],
            *pairs[position],
        )


def _warn_of_overruled(
    batches: Sequence[Batch], entries: Entries, owners: NDArray[np.intp], is_last: Mask, among: Mask
) -> None:
    """Name the files with rows that lose to later ones, since only the order has decided that."""
    is_overruled = among & ~np.isin(_pairs(entries), _pairs(entries[is_last]))
    for batch, count in zip(batches, np.bincount(owners[is_overruled], minlength=len(batches)), strict=True):
        if count:
            log.warning(
                "%s: %d rows give way to other values under their id, further down or in a file with a later name. "
                "If they are the right ones, send them again in a new file with the latest name.",
                batch.record["name"],
                count,
            )
