"""Plans an attempt: finds its run, and refuses all that can be refused, without writing to storage."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from framework.contracts import Job
from framework.core.errors import ConfigError
from framework.registry import TRAINERS
from framework.runs.checkpoints.reader import CheckpointReader
from framework.runs.identity import Identity
from framework.runs.ledger import Ledger, check_result_format
from framework.runs.study import Study
from framework.storage.remembering import remembering
from framework.training import base_split
from framework.training.dispatch import Hooks
from framework.training.forks import check_against_source
from framework.training.identification import Findings, Identified, identify
from framework.training.live_run import LiveRun
from framework.training.logfile import LogFile, captured
from framework.training.preparation import Preparation
from framework.training.workspace import Workspace, scratch_folder


@dataclass(frozen=True)
class Planned:
    """An attempt that is ready to claim its run. It is valid until the `plan` block ends."""

    job: Job
    preparation: Preparation
    """It has prepared the job's trainer, unless the run seems to be finished."""
    identity: Identity
    run: LiveRun
    hooks: Hooks
    workspace: Workspace
    scratch: Path
    """The folder that the trainer got as `Setup.scratch`."""
    log_file: LogFile
    last_attempt: int
    """The highest attempt of which a ledger or a checkpoint tells."""
    last_stored_step: int
    """The step that a checkpoint should exist for, judging by the ledger and the newest checkpoint file."""
    source_record: bytes | None
    """For a run that `run.from` has set up, the content of `layout.SOURCE`."""


@contextmanager
def plan(job: Job) -> Iterator[Planned]:
    """Read the input, work out which run the job means, and check that the job may go on with it.

    Nothing is written to storage, so a refused command never disturbs a healthy run.
    The trainer is closed when the block ends.
    """
    findings = Findings()
    while True:
        with scratch_folder(job.run) as scratch, closing(job.trainer), captured() as log_file:
            found = identify(job, scratch, findings)
            if isinstance(found, Identified):
                yield _checked(job, found, scratch, log_file)
                return
        # The stored run is not as assumed, as when it began with another base model. So a new trainer reads again.
        findings = found
        job = replace(job, trainer=TRAINERS.build(job.config["trainer"], "trainer"))


def check_length(run: LiveRun, steps_done: int) -> None:
    """Refuse to make a run shorter than it already is."""
    if steps_done > run.plan.total_steps:
        raise ConfigError(
            f"The run '{run.name}' has done {steps_done} steps, and {run.plan.length_key} now asks for "
            f"{run.plan.total_steps}. Raise it again, or choose another run.name."
        )


def _checked(job: Job, identified: Identified, scratch: Path, log_file: LogFile) -> Planned:
    """Compare the job with what its run has stored, and let the hooks check it."""
    source_record = check_against_source(job, identified)
    folder = identified.folder
    seen = remembering(folder)
    identified.identity.check(seen)
    base_split.warn_if_different(job, identified.plan.identity)
    ledger = Ledger.latest(seen)
    stored = CheckpointReader(folder).names()
    if ledger.attempt:
        check_result_format(folder)
    elif job.run.name and Study(folder).exists():
        raise ConfigError(f"'{folder.name}' is a study. Add task=tune to go on with it, or choose another run.name.")

    workspace = Workspace(job.run, folder)
    run = LiveRun(job, identified, workspace.output, ledger)
    committed = [name.step for name in stored if name.is_manifest]
    if committed and run.plan.total_epochs is None:  # a checkpoint's name does not tell its epoch
        check_length(run, committed[-1])
    if ledger.result.status == "finished":
        check_length(run, ledger.result.step)
    elif not (committed or identified.preparation.is_put_off):
        job.trainer.check_fresh_start()

    hooks = Hooks(job.hooks)
    hooks.call_all("check", run)
    job.trainer.output_dir = run.output_dir
    return Planned(
        job=job,
        preparation=identified.preparation,
        identity=identified.identity,
        run=run,
        hooks=hooks,
        workspace=workspace,
        scratch=scratch,
        log_file=log_file,
        last_attempt=max([ledger.attempt, *(name.attempt for name in stored)]),
        last_stored_step=max(ledger.stored_step or 0, stored[-1].step if stored else 0),
        source_record=source_record,
    )
