"""The `Run` that hooks see, which is also the one holder of an attempt's state."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from framework.contracts import Job, Model, ModelFiles, Plan, Result, Run
from framework.core.errors import FrameworkError
from framework.core.records import without_nan
from framework.core.secrets import mask
from framework.models.model_files import as_export
from framework.models.reference import load_files
from framework.models.thresholds import with_best_threshold
from framework.runs import layout, provenance
from framework.runs.claim import Claim
from framework.runs.ledger import Ledger
from framework.training.identification import Identified
from framework.training.writer import Writer

_TEST = "test/"


@dataclass(frozen=True)
class Progress:
    """How far a run had come when a checkpoint was taken."""

    step: int
    epoch: int
    best_step: int | None
    stopped_early: bool
    metrics: Mapping[str, float]
    history: Sequence[Mapping[str, float]]
    best_files: ModelFiles


@dataclass(frozen=True)
class _Ownership:
    """What an attempt needs in order to write."""

    claim: Claim
    writer: Writer


class LiveRun(Run):
    """A run during one attempt.

    Only its own methods change its fields, and only on the training thread. The ledger is the exception: background
    writes add to it, so it changes under a lock.
    """

    history: list[Mapping[str, float]]

    def __init__(self, job: Job, identified: Identified, output_dir: Path, ledger: Ledger) -> None:
        self.folder = identified.folder
        self.name = self.folder.name
        self.url = self.folder.url
        self.settings = mask(job.config) | {"monitor": vars(identified.monitor or job.monitor)}
        self.storage = job.storage
        self.retention = job.retention
        self.plan = identified.plan
        self.monitor = identified.monitor
        self.output_dir = output_dir
        self.outcomes = {}
        self.extra_files = {}

        self.attempt = 0
        self.first_step = self.step = self.epoch = 0
        self.metrics = {}
        self.history = []
        self.best_step = self.stored_step = None
        self.status = "unfinished"
        self.error = None

        self.stopped_early = False
        self.wants_last_checkpoint = False
        self.best_files = ModelFiles()
        """The best step's export, for a trainer that cannot go back to that step."""
        self.ledger = ledger

        self._trainer = job.trainer
        self._given_tags: dict[str, str | None] = mask(dict(job.run.tags))
        self._wants_checkpoint = False
        self._snapshot_seconds = 0.0
        self._ownership: _Ownership | None = None
        self._exports: dict[tuple[int, bool], ModelFiles] = {}
        self._ledger_lock = threading.Lock()
        self._closing_ledger: Ledger | None = None
        # A job without data.test keeps the figures of an earlier one, as long as the model stays that of their step.
        self._tested_step = ledger.result.step
        self._test_metrics = {name: value for name, value in ledger.result.metrics.items() if name.startswith(_TEST)}
        self._forecast_length(ledger.result.step, ledger.epoch)

    # What hooks call. `Run` documents each of these.

    @cached_property
    def environment(self) -> Mapping[str, Any]:
        return provenance.environment()

    @property
    def result(self) -> Result:
        if not self._ownership:
            return self.ledger.result
        metrics = self.history[self.best_step - 1] if self.best_step else self.metrics
        tested = self._test_metrics if self.step == self._tested_step else {}
        return Result(self.status, self.step, self.best_step, without_nan({**metrics, **tested}), self.stopped_early)

    @property
    def is_storing(self) -> bool:
        return self._ownership is not None and self._ownership.writer.is_busy

    @property
    def snapshot_seconds(self) -> float:
        return self._snapshot_seconds

    def request_checkpoint(self, *, at_end: bool = False) -> None:
        if at_end:
            self.wants_last_checkpoint = True
        else:
            self._wants_checkpoint = True

    def request_stop(self) -> None:
        self.stopped_early = True

    def mark_best(self) -> None:
        if self.plan.rewinds:
            self._trainer.remember_step(self.step)
        else:
            self.best_files = as_export(self._trainer.export(self.step))
        self.best_step = self.step  # only now, so that a failed export leaves the earlier best step whole

    def export(self) -> ModelFiles:
        step = self.best_step or self.step
        moment = (step, self.stopped_early)  # a trainer may finish its model when it stops
        if moment not in self._exports:
            files = self.best_files or as_export(self._trainer.export(step))
            if self.plan.identity.get("model.threshold") == "f1" and self.plan.held_out:
                files = with_best_threshold(files, self.plan.held_out())
            self._exports = {moment: files}
        return self._exports[moment]

    def model(self) -> Model:
        return load_files(self.export())

    def store(self, files: Mapping[str, bytes]) -> None:
        queued = ModelFiles.of(files)

        def write() -> None:
            for name in queued:
                self.folder.put(name, queued.content(name))

        self._change_files(write, lambda hashes: {**hashes, **queued.hashes()})

    def discard(self, names: Iterable[str]) -> None:
        going = set(names)
        self._change_files(lambda: None, lambda hashes: {name: hashes[name] for name in hashes if name not in going})
        self.in_background(lambda: self.folder.delete(sorted(going)))

    def in_background(self, work: Callable[[], object]) -> None:
        def fenced() -> None:
            self.fence()
            work()

        self._owned().writer.submit(fenced)

    def fence(self) -> None:
        self._owned().claim.fence()

    # What the training loop calls, in the order of an attempt.

    def revise_plan(self, plan: Plan) -> None:
        self.plan = plan

    def has_new_tags(self) -> bool:
        """Whether the job would add, change or remove a tag of the stored run."""
        if not self._given_tags:
            return False
        stored = provenance.tags(self.folder)
        return self._tags_over(stored) != stored

    def own(self, claim: Claim, writer: Writer) -> None:
        """Begin an attempt. From now on the run may be written to."""
        self.attempt = claim.attempt
        self._ownership = _Ownership(claim, writer)
        self._amend_ledger(attempt=claim.attempt, closed=False, facts=self.plan.facts)
        tags = self._tags_over(provenance.tags(self.folder) if claim.attempt > 1 else {})
        self.settings = {**self.settings, "run": {**(self.settings.get("run") or {}), "tags": tags}}

    def resume(self, progress: Progress) -> None:
        """Go on from a restored checkpoint."""
        self.first_step = self.step = self.stored_step = progress.step
        self.epoch = progress.epoch
        self.best_step = progress.best_step
        self.stopped_early = progress.stopped_early
        self.metrics = progress.metrics
        self.history = list(progress.history)
        self.best_files = progress.best_files
        self._forecast_length(self.step, self.epoch)

    def record_stop(self) -> None:
        """Note that an earlier attempt has ended training for good at this step. Every later ledger says so."""
        self.stopped_early = True
        self._note_stop_in_ledger()

    def record_start(self) -> None:
        """If there are steps left, note in the ledger that the run is unfinished, and where it resumes."""
        if self.has_steps_left:
            resumes = sorted({step for step in (*self.ledger.resumes, self.step) if 0 < step <= self.step})
            self._amend_ledger(result=Result(step=self.step), resumes=resumes)

    @property
    def has_steps_left(self) -> bool:
        return not self.stopped_early and self.step < self.plan.total_steps

    def advance(self, metrics: Mapping[str, float], ends_epoch: bool) -> None:
        """Count a completed step."""
        self.step += 1
        if ends_epoch:
            self.epoch += 1
        self._forecast_length(self.step, self.epoch, ends_epoch)
        self.metrics = {name: float(value) for name, value in metrics.items()}
        self.history.append(self.metrics)

    def take_checkpoint_request(self) -> bool:
        """Whether a hook has asked for a checkpoint since the last call."""
        is_wanted = self._wants_checkpoint
        self._wants_checkpoint = False
        return is_wanted

    def record_snapshot(self, seconds: float) -> None:
        self._snapshot_seconds = seconds

    def record_commit(self, step: int) -> None:
        self.stored_step = step

    def store_stop(self) -> None:
        """Store that the trainer has stopped by its own rule, right behind the checkpoints that are under way.

        The step may have been saved before the trainer stopped, and a kill may come at any time.
        """

        def write() -> None:
            self._note_stop_in_ledger()
            self.ledger.write(self.folder)

        self.in_background(write)

    def record_test(self, metrics: Mapping[str, float]) -> None:
        """Note the exported model's metrics on the test rows."""
        self._tested_step = self.step
        self._test_metrics = {f"{_TEST}{name}": value for name, value in metrics.items()}

    def record_error(self, error: BaseException) -> None:
        self.error = error

    def mark_finished(self) -> None:
        self.status = "finished"

    def mark_failed(self) -> None:
        self.status = "failed"

    def mark_interrupted(self) -> None:
        """A signal has come. It changes nothing for a run that has already finished or failed."""
        if self.status == "unfinished":
            self.status = "interrupted"

    def store_ledger(self, closed: bool) -> None:
        """Write the ledger with the result as it now stands, unless that would change nothing."""
        self._amend_ledger(result=self.result, stored_step=self.stored_step, closed=closed, epoch=self.epoch)
        ledger = self.ledger
        if ledger != self._closing_ledger:
            ledger.write(self.folder)
            self._closing_ledger = ledger

    def summary(self) -> dict[str, Any]:
        """The result as `task=train` returns it, and as `task.format=json` prints it."""
        model = (self.folder / layout.MODEL).url if self.ledger.model_hashes else None
        return {"name": self.name, "url": self.url, **vars(self.result), "model": model, **self.outcomes}

    def _tags_over(self, stored: Mapping[str, str]) -> dict[str, str]:
        """The run's tags from now on. A stored one stays unless the job names it."""
        return {key: value for key, value in {**stored, **self._given_tags}.items() if value is not None}

    def _forecast_length(self, step: int, epoch: int, ends_epoch: bool = False) -> None:
        """For a plan that counts epochs, revise `total_steps`. All else can then go by steps alone."""
        epochs = self.plan.total_epochs
        if epochs is None:
            return
        is_between_epochs = ends_epoch or epoch >= epochs
        total_steps = step * epochs // epoch if is_between_epochs else max(self.plan.total_steps, step + 1)
        if total_steps != self.plan.total_steps:
            self.plan = replace(self.plan, total_steps=total_steps)

    def _change_files(self, work: Callable[[], None], revise: Callable[[Mapping[str, str]], Mapping[str, str]]) -> None:
        """In the background, do `work` and then `revise` the ledger's hashes."""
        # While the run closes, one ledger after each stage covers all of that stage's files.
        is_closing = self.status != "unfinished"

        def change() -> None:
            work()
            self._amend_ledger(files=revise(self.ledger.files))
            if not is_closing:
                self.ledger.write(self.folder)

        self.in_background(change)

    def _note_stop_in_ledger(self) -> None:
        self._amend_ledger(result=replace(self.ledger.result, step=self.step, stopped_early=True))

    def _amend_ledger(self, **changes: Any) -> None:
        with self._ledger_lock:
            self.ledger = replace(self.ledger, **changes)

    def _owned(self) -> _Ownership:
        if not self._ownership:
            raise FrameworkError("A hook cannot write before the run is claimed. Do it in before_run or later.")
        return self._ownership
