"""Brings a job's run to its end, from wherever it stands."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from framework.contracts import Job, Setup
from framework.core.errors import DamageError
from framework.registry import TRAINERS
from framework.runs.checkpoints import contents
from framework.runs.checkpoints.reader import CheckpointReader
from framework.training.attempt import Attempt
from framework.training.logfile import captured
from framework.training.planning import Findings, PlanAgainError, plan_run
from framework.training.workspace import disk_full, scratch_folder


def train(
    job: Job, *, before_claim: Callable[[], None] = lambda: None, always_restores: bool = False
) -> dict[str, Any] | None:
    """Returns the run's summary, unless another process leads.

    `before_claim` is called once nothing is left to refuse. With `always_restores`, the trainer gets the last
    checkpoint even if the run is finished.
    """
    findings = Findings()
    while True:
        try:
            return _train(job, findings, before_claim, always_restores)
        except PlanAgainError as again:
            findings = again.findings
            job = replace(job, trainer=TRAINERS.build(job.config["trainer"], "trainer"))
        except OSError as error:
            raise disk_full(error) or error from None


def _train(
    job: Job, findings: Findings, before_claim: Callable[[], None], always_restores: bool
) -> dict[str, Any] | None:
    with scratch_folder(job.run) as scratch, closing(job.trainer), captured() as log_file:
        if not job.trainer.leads:
            job.trainer.output_dir = scratch
            job.trainer.follow(Setup(job.data, job.storage, scratch))
            return None
        attempt = Attempt(job, plan_run(job, scratch, findings))
        job.trainer.output_dir = attempt.run.output_dir
        before_claim()
        if attempt.is_needed():
            with attempt.running(log_file):
                if attempt.has_steps_left:
                    job.trainer.train(attempt.run.step, attempt.step_done)
        elif always_restores:
            _restore(job, attempt, scratch)
        return attempt.run.summary()


def _restore(job: Job, attempt: Attempt, scratch: Path) -> None:
    if not CheckpointReader(attempt.run.folder).restore(scratch / "final", scratch / "journal"):
        raise DamageError(f"{attempt.run.url} is finished but has no checkpoint. Load its model, or rename the run.")
    job.trainer.restore(scratch / "final" / contents.TRAINER)
