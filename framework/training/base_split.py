"""Warns if a run's base model may have trained on the rows that the run holds out."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from framework.contracts import Job
from framework.core.errors import FrameworkError
from framework.models.reference import runs_behind
from framework.runs import identity, layout

log = logging.getLogger(__name__)

_SPLIT = ("data.split", "data.split_by", "data.time", "data.seed", "data.valid_fraction", "data.folds", "data.fold")


def warn_if_different(job: Job, ours: Mapping[str, Any]) -> None:
    """Compare the split in a run's identity with that of the run which trained its base model."""
    if not job.trainer.base_model or "data.split" not in ours:
        return
    theirs = _identity_behind(job.trainer.base_model, job)
    # A base model that tells of no split, and of other data, is taken to know other rows. A fold's score is all that
    # it is for, so there the doubt is enough.
    is_suspect = "data.split" in theirs or theirs.get("data.train") == ours.get("data.train") or "data.folds" in ours
    if is_suspect and any(theirs.get(key) != ours.get(key) for key in _SPLIT):
        log.warning(
            "The base model was not split as this run is. If it trained on any of these rows, the validation metrics "
            "look too good. Judge by rows that are new to it, such as those of data.test."
        )


def _identity_behind(reference: str, job: Job) -> Mapping[str, Any]:
    """The identity of the run that trained a model. Empty if that run is not at hand."""
    with suppress(FrameworkError):
        for run in runs_behind(reference, job.storage, "trainer.base_model"):
            if stored := run.get(layout.IDENTITY):
                return identity.decode(run, stored)
    return {}
