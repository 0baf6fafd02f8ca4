"""Carries an attempt's whole state into checkpoints and back: the trainer's, the hooks' and the run's own."""

import json
import logging
import time
from collections import deque
from pathlib import Path
from typing import Any

from framework.contracts import CheckpointRecord, Hook, Job, ModelFiles, Snapshot
from framework.core.errors import ConfigError, FrameworkError
from framework.models.model_files import as_export
from framework.runs.checkpoints import contents
from framework.runs.checkpoints.committer import Committer
from framework.runs.checkpoints.pruner import Pruner
from framework.runs.checkpoints.reader import CheckpointReader
from framework.runs.identity import Identity
from framework.training.live_run import LiveRun
from framework.training.writer import Writer

log = logging.getLogger(__name__)

# Small snapshots may queue up. One that is larger than this waits for the last, so memory holds one at a time.
_LARGEST_QUEUED = 32 * 2**20


class Checkpointer:
    def __init__(self, job: Job, run: LiveRun, identity: Identity, writer: Writer, scratch: Path) -> None:
        """Restores the newest intact checkpoint, if there is one."""
        self._job, self._run, self._writer = job, run, writer
        self._introduction: dict[str, Any] | None = {
            "attempt": run.attempt,
            "trainer": identity.values["trainer"],
            "identity": identity.digest(),
            "environment": dict(run.plan.environment),
        }
        reader, folder, journal = CheckpointReader(run.folder), scratch / "restored", scratch / "journal"
        if manifest := reader.restore(folder, journal):
            self._compare(contents.lines(folder / contents.ATTEMPTS)[-1], self._introduction)
            self._restore(manifest.record, dict(manifest.state), folder)
        self._committer = Committer(reader.store, journal, run.fence)
        self._pruner = Pruner(reader, run.attempt, job.retention, run.monitor, run.fence)
        self._saved_step, self._was_large = run.step, False
        self._snapshots_begun = self._commits_done = 0
        self.committed: deque[int] = deque()
        """Steps that are stored and that hooks have not heard of yet."""

    def save(self) -> None:
        """Snapshot now, and commit in the background.

        A snapshot holds only what was added since the last one. So once one is lost, no later one is committed.
        """
        run = self._run
        if run.step == self._saved_step:
            return
        if self._was_large:
            self._writer.drain()
        started, predecessors = time.perf_counter(), self._snapshots_begun
        self._snapshots_begun += 1
        record = CheckpointRecord(run.attempt, run.step, round(time.time(), 3), run.metrics)
        state, snapshot = self._state(), self._snapshot()
        sizes = (len(file) if isinstance(file, bytes) else _LARGEST_QUEUED for file in snapshot.files.values())
        self._saved_step, self._was_large = run.step, sum(sizes) >= _LARGEST_QUEUED
        run.last_pause = time.perf_counter() - started

        def commit() -> None:
            if self._commits_done != predecessors:
                raise FrameworkError(f"Step {record.step} is not stored, since the checkpoint before it was lost.")
            manifest = self._committer.commit(record, state, snapshot)
            self._commits_done += 1
            self.committed.append(record.step)
            self._pruner.after_commit(manifest, self._committer.in_use)

        self._writer.submit(commit)

    def finish(self) -> None:
        self._writer.submit(self._pruner.finish)

    def _state(self) -> dict[str, Any]:
        run, hooks = self._run, {}
        for name, hook in self._job.hooks.items():
            if state := hook.state_dict():
                try:
                    hooks[name] = json.loads(json.dumps(state))  # a copy, since the hook goes on
                except (TypeError, ValueError) as error:
                    raise FrameworkError(f"hooks.{name}: state_dict must return JSON values. {error}") from error
        return {"epoch": run.epoch, "best_step": run.best_step, "stopped_early": run.stopped_early, "hooks": hooks}

    def _snapshot(self) -> Snapshot:
        run, own = self._run, self._job.trainer.snapshot(self._run.step)
        files = {f"{contents.TRAINER}/{name}": content for name, content in own.files.items()}
        files |= {f"{contents.BEST}/{name}": content for name, content in run.best_files.items()}
        appended = {f"{contents.TRAINER}/{name}": content for name, content in own.appended.items()}
        appended[contents.METRICS] = b"".join(map(contents.line, run.history[self._saved_step :]))
        if self._introduction:
            appended[contents.ATTEMPTS] = contents.line({**self._introduction, "first_step": run.first_step})
            self._introduction = None
        return Snapshot(files, appended)

    def _compare(self, earlier: dict[str, Any], now: dict[str, Any]) -> None:
        if earlier["identity"] != now["identity"]:
            raise ConfigError(
                f"The checkpoints in {self._run.url} come from other data or settings. Choose another run.name, "
                "or delete identity.json there and run the run's own command."
            )
        for name, value in now["environment"].items():
            if (before := earlier["environment"].get(name, value)) != value:
                log.warning(
                    "The checkpoint was made with %s %s, and this is %s. "
                    "The run resumes, but its model may differ from an unbroken run's.",
                    *(name, before, value),
                )

    def _restore(self, record: CheckpointRecord, state: dict[str, Any], folder: Path) -> None:
        run = self._run
        (folder / contents.TRAINER).mkdir(exist_ok=True)
        self._job.trainer.restore(folder / contents.TRAINER)
        run.first_step = run.step = run.stored_step = record.step
        run.metrics, run.history = record.metrics, contents.lines(folder / contents.METRICS)
        run.epoch, run.best_step, run.stopped_early = state["epoch"], state["best_step"], state["stopped_early"]
        run.best_files = as_export(ModelFiles.in_folder(folder / contents.BEST))
        self._restore_hooks(state["hooks"])

    def _restore_hooks(self, states: dict[str, Any]) -> None:
        """State goes by the hook's name, so adding, renaming or removing a hook can leave some behind."""
        for name, hook in self._job.hooks.items():
            if name in states:
                hook.load_state_dict(states[name])
            elif _keeps_state(hook):
                log.warning(
                    "The checkpoint holds no state for hooks.%s, so it starts afresh after step %d.",
                    *(name, self._run.step),
                )
        for name in sorted(states.keys() - self._job.hooks.keys()):
            log.warning(
                "The checkpoint holds state for hooks.%s, which this command lacks, so later checkpoints drop it. "
                "A hook gets its state back only under the same name.",
                name,
            )


def _keeps_state(hook: Hook) -> bool:
    try:
        return bool(hook.state_dict())
    except Exception:  # it sets its state up in `before_run` or later
        return True
