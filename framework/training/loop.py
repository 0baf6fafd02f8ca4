"""The story of one attempt: plan, claim, restore, train, finish.

with plan(job) as planned:
    summary = train(planned)
"""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

import yaml

from framework.contracts import Job, Setup, StepDone
from framework.core import records, signals
from framework.core.errors import Abandoned, StorageError
from framework.runs import heartbeat, layout
from framework.runs.ledger import has_stopped_at
from framework.storage.refusal import is_refusal
from framework.training import test_set
from framework.training.checkpointer import Checkpointer, restore_finished
from framework.training.finalizer import Finalizer
from framework.training.live_run import LiveRun
from framework.training.planning import Planned, check_length
from framework.training.steps import Steps
from framework.training.workspace import scratch_folder
from framework.training.writer import Writer

log = logging.getLogger(__name__)


def train(planned: Planned) -> dict[str, Any]:
    """Bring a planned run to its end, from wherever it stands, and return its summary."""
    with attempt(planned) as step_done:
        if step_done:
            planned.job.trainer.train(planned.run.step, step_done)
    return planned.run.summary()


@contextmanager
def attempt(planned: Planned, *, restore_if_finished: bool = False) -> Iterator[StepDone | None]:
    """All of an attempt but the training itself, which is the body of the block.

    That gets the callback for its steps, or None if there are none to do.
    However it ends, the run is saved and closed before the error or the signal is raised.
    With `restore_if_finished`, the trainer gets the final state even if there is nothing left to do.
    """
    run = planned.run
    hooks = planned.hooks
    trainer = planned.job.trainer

    # 1. The plan has refused all that can be refused, and has written nothing. A finished run is left alone.
    if not _has_work(planned):
        log.info("The run %s is already finished, so there is nothing to train.", run.name)
        planned.preparation.leave_note(in_run=False)
        if restore_if_finished:
            planned.preparation.complete(run.plan, run.folder)
            restore_finished(trainer, run.folder, planned.scratch)
        yield None
        return
    run.revise_plan(planned.preparation.complete(run.plan, run.folder))

    with ExitStack() as stack:
        # 2. Claim the run, and start the heartbeat. From here on, an older attempt can commit nothing more.
        stack.enter_context(planned.workspace.held())
        heartbeat.check_still_stored(run.folder, run.ledger.attempt)
        planned.identity.establish(run.folder)
        claim = heartbeat.take_claim(run.folder, planned.last_attempt, run.environment)
        _remove_partial_files(run)  # before the first beat, whose half-written file it would take too
        stack.enter_context(claim.heartbeat.beating())
        writer = stack.enter_context(closing(Writer()))
        run.own(claim, writer)
        planned.workspace.note_claim(claim.attempt, claim.heartbeat.claim_record)

        # 3. Restore the newest intact checkpoint, if there is one.
        checkpointer = Checkpointer(planned, writer)
        checkpointer.restore()
        check_length(run, run.step)  # an attempt that was still running may have gone further
        if run.step and has_stopped_at(run.folder, run.ledger, run.step):
            run.record_stop()
        _announce_start(run, planned.last_stored_step)
        run.record_start()

        # 4. Train. Now there is work to lose, so a signal waits for the step to end, and an error for step 5.
        stack.enter_context(signals.deferred())
        steps = Steps(run, hooks, checkpointer, writer)
        finalizer = Finalizer(run, hooks, writer, planned.log_file, claim.heartbeat)
        with finalizer.guarded():
            planned.log_file.open(run.output_dir / layout.log(run.attempt))
            _store_settings(run)
            if planned.source_record:
                run.store({layout.SOURCE: planned.source_record})
            hooks.start(run)
            yield steps.step_done if run.has_steps_left else None
            steps.end()
        if signals.received():
            run.mark_interrupted()

        # 5. Finish: wait for the checkpoints, then test, export, publish and upload. Each is tried whatever failed.
        with finalizer.guarded():
            steps.wait_for_checkpoints()
        with finalizer.guarded():
            test_set.score(run)
        finalizer.run_stages()
        if run.ledger.closed and not signals.received():
            with finalizer.guarded(), suppress(Abandoned), signals.abandonable():  # it may hash all of the input
                planned.preparation.leave_note(in_run=True)
        if interruption := signals.received():
            finalizer.note(interruption)
        run.outcomes["paused_seconds"] = round(steps.paused_seconds, 3)
        finalizer.raise_gravest()


def follow(job: Job) -> None:
    """Take part in a training that another process leads. Only the leader plans, stores and calls hooks."""
    with scratch_folder(job.run) as scratch, closing(job.trainer):
        job.trainer.output_dir = scratch
        job.trainer.follow(Setup(job.data, job.storage, scratch))


def _has_work(planned: Planned) -> bool:
    """Whether the run is unfinished or damaged, or it or a hook has something to catch up on."""
    run = planned.run
    is_trained = run.result.stopped_early or run.result.step == run.plan.total_steps
    if not (is_trained and run.ledger.closed):
        return True
    if faults := run.ledger.verify(run.folder):
        log.warning("Repairing the finished run %s: %s.", run.name, "; ".join(faults))
        return True
    return run.has_new_tags() or test_set.is_unscored(run) or planned.hooks.have_work(run)


def _remove_partial_files(run: LiveRun) -> None:
    """Remove what killed attempts left half written, if the credentials allow it."""
    try:
        run.folder.sweep()
    except StorageError as error:
        if not is_refusal(error):
            raise
        log.warning("Half-written files of an earlier attempt stay, and do no harm. %s", error)


def _announce_start(run: LiveRun, last_stored_step: int) -> None:
    if last_stored_step > run.step:
        log.warning("The checkpoint of step %d is missing or incomplete, so its steps are redone.", last_stored_step)
    if run.step:
        log.info("Resuming %s from step %d (attempt %d).", run.url, run.step, run.attempt)
    else:
        log.info("Starting %s.", run.url)


def _store_settings(run: LiveRun) -> None:
    settings = yaml.safe_dump(dict(run.settings), sort_keys=False, allow_unicode=True)
    run.store({layout.SETTINGS: f"# format: {records.FORMAT}\n{settings}".encode()})
