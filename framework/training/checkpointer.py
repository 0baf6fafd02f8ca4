"""Carries an attempt's whole state into checkpoints and back: the trainer's, the hooks' and the run's own."""

import json
import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from framework.contracts import CheckpointRecord, Hook, ModelFiles, Snapshot, Trainer
from framework.core.errors import ConfigError, DamageError, FrameworkError
from framework.core.interruptible import interruptible
from framework.models.model_files import as_export
from framework.runs.checkpoints import contents
from framework.runs.checkpoints.cache import Cache
from framework.runs.checkpoints.committer import Committer
from framework.runs.checkpoints.pruner import Pruner
from framework.runs.checkpoints.reader import CheckpointReader
from framework.storage import Store
from framework.training.live_run import Progress
from framework.training.planning import Planned
from framework.training.writer import Writer

log = logging.getLogger(__name__)

# Small snapshots may queue up. One that is larger than this waits for the last, so memory holds one at a time.
_LARGEST_QUEUED = 32 * 2**20
# Snapshots that follow each other within so many seconds are uploaded in bursts, if they are small.
_RAPID_SECONDS = 0.1


class Checkpointer:
    """Saves and restores one attempt's checkpoints. `runs/checkpoints` has the stored format and the protocol."""

    def __init__(self, planned: Planned, writer: Writer) -> None:
        self._job = planned.job
        self._run = planned.run
        self._scratch = planned.workspace.scratch
        self._writer = writer
        self._introduction: dict[str, Any] | None = {
            "attempt": self._run.attempt,
            "trainer": planned.identity.values["trainer"],
            "identity": planned.identity.digest(),
            "environment": dict(self._run.plan.environment),
        }
        """This attempt's line in `contents.ATTEMPTS`, until its first snapshot takes it."""
        self._cache = Cache(self._run.folder, self._run.plan.environment, self._run.fence)
        self._was_large = False
        self._taken_at = -_RAPID_SECONDS
        self._confirm: Callable[[], bool] | None = None
        self._snapshots_begun = self._commits_done = 0
        self._committed: deque[int] = deque()
        self._left_out: deque[int] = deque()
        """The steps whose snapshots were not confirmed, and that no later snapshot has yet made up for."""

    def restore(self) -> None:
        """Give the trainer, the hooks and the run the newest intact checkpoint, if any. It must precede `save`."""
        run = self._run
        reader = CheckpointReader(run.folder)
        folder = self._scratch / "restored"
        journal = self._scratch / "journal"
        try:
            manifest = interruptible(lambda: reader.restore(folder, journal))
        except DamageError:
            run.fence()  # a newer attempt may have pruned the checkpoints since they were listed
            raise
        if manifest:
            assert self._introduction
            self._compare(contents.lines(folder / contents.ATTEMPTS)[-1], self._introduction)
            if manifest.record.step < run.plan.total_steps:
                self._cache.fetch(folder)
            self._restore(manifest.record, manifest.state, folder)
        self._committer = Committer(reader.store, journal, run.fence)
        self._pruner = Pruner(reader, run.attempt, self._job.retention, run.monitor, run.fence)
        self._saved_step = run.step

    @property
    def is_owed(self) -> bool:
        """Whether the last checkpoint was left out, so that another is due."""
        return bool(self._left_out)

    def save(self, *, is_last: bool = False) -> None:
        """Snapshot now, and commit in the background. The last step gets its checkpoint even if it takes two tries."""
        if self._run.step != self._saved_step:
            self._take(is_last)
        if is_last and self._confirm and not self._confirm():
            self._take(is_last)

    def _take(self, is_last: bool) -> None:
        """Take one snapshot, and queue its commit.

        A snapshot holds only what was added since the last one. So once one is lost, no later one is committed.
        """
        run = self._run
        if self._was_large:
            self._writer.drain()
        self._left_out.clear()
        started = time.perf_counter()
        predecessors = self._snapshots_begun
        self._snapshots_begun += 1
        record = CheckpointRecord(run.attempt, run.step, round(time.time(), 3), run.metrics)
        state = self._state()
        snapshot = self._snapshot()
        cached = self._cache_files(snapshot, is_last)
        self._saved_step = run.step
        self._was_large = _is_large(snapshot)
        self._confirm = snapshot.confirm
        run.record_snapshot(time.perf_counter() - started)

        def commit() -> None:
            if self._commits_done != predecessors:
                raise FrameworkError(f"Step {record.step} is not stored, since the checkpoint before it was lost.")
            if snapshot.confirm and not snapshot.confirm():
                self._committer.skip(snapshot)
                self._commits_done += 1
                self._left_out.append(record.step)
                return
            appended = {**snapshot.appended, **self._cache.listing(record.step, cached)}
            manifest = self._committer.commit(record, state, replace(snapshot, appended=appended))
            self._commits_done += 1
            self._committed.append(record.step)
            self._cache.upload(cached)
            self._pruner.after_commit(manifest, self._committer.in_use)

        is_rapid = started - self._taken_at < _RAPID_SECONDS and not (is_last or self._was_large or snapshot.confirm)
        self._taken_at = started
        self._writer.submit(commit, in_burst=is_rapid and not run.folder.is_local)

    def newly_committed(self) -> Iterator[int]:
        """The steps that have been stored since the last call."""
        while self._committed:
            yield self._committed.popleft()

    def prune(self) -> None:
        """In the background, delete all that retention does not name."""
        self._writer.submit(self._pruner.finish)

    def _state(self) -> dict[str, Any]:
        """The run's and the hooks' state, as JSON values for the manifest."""
        run = self._run
        hooks = {}
        for name, hook in self._job.hooks.items():
            if state := hook.state_dict():
                try:
                    hooks[name] = json.loads(json.dumps(state))  # a copy, since the hook goes on
                except (TypeError, ValueError) as error:
                    raise FrameworkError(f"hooks.{name}: state_dict must return JSON values. {error}") from error
        return {"epoch": run.epoch, "best_step": run.best_step, "stopped_early": run.stopped_early, "hooks": hooks}

    def _snapshot(self) -> Snapshot:
        """The trainer's snapshot, together with the run's own files."""
        run = self._run
        own = self._job.trainer.snapshot(run.step)
        files = {f"{contents.TRAINER}/{name}": content for name, content in own.files.items()}
        lasting = own.lasting.renamed(lambda name: f"{contents.TRAINER}/{name}")
        lasting |= run.best_files.renamed(lambda name: f"{contents.BEST}/{name}")
        appended = {f"{contents.TRAINER}/{name}": content for name, content in own.appended.items()}
        appended[contents.METRICS] = b"".join(map(contents.line, run.history[self._saved_step :]))
        if self._introduction:
            appended[contents.ATTEMPTS] = contents.line({**self._introduction, "first_step": run.first_step})
            self._introduction = None
        return Snapshot(files, appended, lasting, own.confirm, own.cache)

    def _cache_files(self, snapshot: Snapshot, is_last: bool) -> ModelFiles:
        """The files to cache with this snapshot. Most have none, and a run that has stopped for good needs none."""
        run = self._run
        if not snapshot.cache or run.stopped_early or not (is_last or self._cache.is_due(run.step)):
            return ModelFiles()
        self._cache.expect(run.step)
        return ModelFiles(snapshot.cache())

    def _compare(self, earlier: dict[str, Any], now: dict[str, Any]) -> None:
        """Refuse another run's checkpoint, and warn of one that was made with other versions."""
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
                    name,
                    before,
                    value,
                )

    def _restore(self, record: CheckpointRecord, state: Mapping[str, Any], folder: Path) -> None:
        (folder / contents.TRAINER).mkdir(exist_ok=True)
        self._job.trainer.restore(folder / contents.TRAINER)
        progress = Progress(
            step=record.step,
            epoch=state["epoch"],
            best_step=state["best_step"],
            stopped_early=state["stopped_early"],
            metrics=record.metrics,
            history=contents.lines(folder / contents.METRICS),
            best_files=as_export(ModelFiles.in_folder(folder / contents.BEST)),
        )
        self._run.resume(progress)
        self._restore_hooks(state["hooks"])

    def _restore_hooks(self, states: dict[str, Any]) -> None:
        """Give each hook its state. That goes by the hook's name, so renaming a hook leaves it behind."""
        for name, hook in self._job.hooks.items():
            if name in states:
                hook.load_state_dict(states[name])
            elif _keeps_state(hook):
                log.warning(
                    "The checkpoint holds no state for hooks.%s, so it starts afresh after step %d.",
                    name,
                    self._run.step,
                )
        for name in sorted(states.keys() - self._job.hooks.keys()):
            log.warning(
                "The checkpoint holds state for hooks.%s, which this command lacks, so later checkpoints drop it. "
                "A hook gets its state back only under the same name.",
                name,
            )


def restore_finished(trainer: Trainer, run: Store, scratch: Path) -> None:
    """Give a trainer the last checkpoint of a finished run, without claiming the run."""
    if not CheckpointReader(run).restore(scratch / "final", scratch / "journal"):
        raise DamageError(f"{run.url} is finished but has no checkpoint. Load its model, or rename the run.")
    trainer.restore(scratch / "final" / contents.TRAINER)


def _is_large(snapshot: Snapshot) -> bool:
    """A file that a function writes has no size yet, and counts as large."""
    sizes = (len(file) if isinstance(file, bytes) else _LARGEST_QUEUED for file in snapshot.files.values())
    return sum(sizes) >= _LARGEST_QUEUED


def _keeps_state(hook: Hook) -> bool:
    try:
        return bool(hook.state_dict())
    except Exception:  # it sets its state up in `before_run` or later
        return True
