"""Keeps the gate from scoring the champion on rows that it trained on."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from framework.contracts import Model, Release, Source
from framework.contracts.facts import Facts
from framework.contracts.settings import DataSettings
from framework.core.errors import ConfigError
from framework.data import split
from framework.data.conventions import inheriting
from framework.data.examples import Examples
from framework.data.header import spelled_as
from framework.data.held_out import HeldOut
from framework.data.model import TableModel
from framework.storage import Storage

log = logging.getLogger(__name__)


def unseen_by(champion: Model, its_facts: Mapping[str, Any], release: Release) -> Release:
    """The release, with only those held-out rows that the champion held out too.

    A row's side follows from its features and the seed, so the two can differ.
    """
    facts = Facts.of(release.facts)
    ours = facts.split
    theirs = Facts.of(its_facts).split
    held_out = release.held_out
    if not (ours and held_out) or ours == theirs:
        return release
    if theirs and theirs["split"] == "hash" and isinstance(champion, TableModel):
        settings = DataSettings(valid_fraction=theirs["valid_fraction"], seed=theirs["seed"])
        source = Source(Storage().root, "data", inheriting(settings, champion.schema.conventions))
        held = HeldOut.of(held_out)

        def rows() -> Iterator[pa.Table]:
            for batch in filter(len, held.as_written()):
                examples = Examples(source, [spelled_as(batch, [champion.label])])
                examples.convert(champion.schema, infer_types=False)
                yield batch.filter(split.validation_rows(settings, examples.hashes, examples.group_hashes))

        try:
            if champion.label == facts.label and any(map(len, rows())):
                return replace(release, held_out=replace(held, as_written=rows))
        except ConfigError:
            pass  # the gate says why the champion cannot read these rows
    log.warning("The champion was split another way, so it may have trained on the gate's rows. Set data.valid.")
    return release
