"""The `Run` that hooks see. It records what they ask for, and the attempt acts on it between phases."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from hashlib import sha256
from typing import Any

from framework.contracts import Job, Model, ModelFiles, Result, Run
from framework.core.errors import FrameworkError
from framework.core.records import without_nan
from framework.core.secrets import mask
from framework.models.model_files import as_export
from framework.models.reference import load_files
from framework.runs.claim import Claim
from framework.runs.ledger import Ledger
from framework.training.planning import Planned
from framework.training.workspace import Workspace
from framework.training.writer import Writer


class LiveRun(Run):
    history: list[Mapping[str, float]]

    def __init__(self, job: Job, planned: Planned, workspace: Workspace, ledger: Ledger) -> None:
        self.name, self.url, self.folder = planned.folder.name, planned.folder.url, planned.folder
        self.settings = mask(job.config) | {"monitor": vars(planned.monitor or job.monitor)}
        self.storage, self.retention = job.storage, job.retention
        self.plan, self.monitor, self.output_dir = planned.plan, planned.monitor, workspace.output
        self.attempt = self.first_step = self.step = self.epoch = 0
        self.metrics, self.history, self.outcomes, self.extra_files = {}, [], {}, {}
        self.best_step = self.stored_step = self.error = None
        self.status = "unfinished"

        self.wants_checkpoint = self.wants_last_checkpoint = self.stopped_early = False
        self.best_files: ModelFiles = ModelFiles()
        self.last_pause = 0.0
        self.ledger = ledger
        self._trainer = job.trainer
        self._owner: tuple[Claim, Writer] | None = None
        self._exported: tuple[tuple[int, bool], ModelFiles] | None = None

    def own(self, claim: Claim, writer: Writer) -> None:
        self.attempt, self._owner = claim.attempt, (claim, writer)
        self.ledger = replace(self.ledger, attempt=claim.attempt, closed=False, facts=self.plan.facts)

    @property
    def result(self) -> Result:
        if not self._owner:
            return self.ledger.result
        metrics = self.history[self.best_step - 1] if self.best_step else self.metrics
        return Result(self.status, self.step, self.best_step, without_nan(metrics), self.stopped_early)

    @property
    def is_storing(self) -> bool:
        return self._owner is not None and self._owner[1].is_busy

    @property
    def snapshot_seconds(self) -> float:
        return self.last_pause

    def request_checkpoint(self, *, at_end: bool = False) -> None:
        if at_end:
            self.wants_last_checkpoint = True
        else:
            self.wants_checkpoint = True

    def request_stop(self) -> None:
        self.stopped_early = True

    def record_stop(self) -> None:
        """Training has ended for good at this step. Every later ledger says so."""
        self.stopped_early = True
        self.ledger = replace(self.ledger, result=replace(self.ledger.result, step=self.step, stopped_early=True))

    def mark_best(self) -> None:
        if not self.plan.rewinds:
            self.best_files = as_export(self._trainer.export(self.step))
        self.best_step = self.step  # only now, so that a failed export leaves the earlier best step whole

    def export(self) -> ModelFiles:
        step = self.best_step or self.step
        moment = step, self.stopped_early  # a trainer may finish its model when it stops
        if not self._exported or self._exported[0] != moment:
            self._exported = moment, self.best_files or as_export(self._trainer.export(step))
        return self._exported[1]

    def model(self) -> Model:
        return load_files(self.export())

    def store(self, files: Mapping[str, bytes]) -> None:
        files = dict(files)
        # While the run closes, one ledger after each stage covers all of that stage's files.
        is_closing = self.status != "unfinished"

        def write() -> None:
            for name, content in files.items():
                self.folder.put(name, content)
            hashes = {name: sha256(content).hexdigest() for name, content in files.items()}
            self.ledger = replace(self.ledger, files={**self.ledger.files, **hashes})
            if not is_closing:
                self.ledger.write(self.folder)

        self.in_background(write)

    def in_background(self, work: Callable[[], object]) -> None:
        def fenced() -> None:
            self.fence()
            work()

        self._owned()[1].submit(fenced)

    def fence(self) -> None:
        self._owned()[0].fence()

    def summary(self) -> dict[str, Any]:
        """The result as `task.format=json` prints it."""
        has_model = any(name.startswith("model/") for name in self.ledger.files)
        model = (self.folder / "model").url if has_model else None
        return {"name": self.name, "url": self.url, **vars(self.result), "model": model, **self.outcomes}

    def _owned(self) -> tuple[Claim, Writer]:
        if not self._owner:
            raise FrameworkError("A hook cannot write before the run is claimed. Do it in before_run or later.")
        return self._owner
