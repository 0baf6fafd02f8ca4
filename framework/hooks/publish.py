"""The hook that hands a run's model to the publishers."""

import logging
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from framework.contracts import Hook, Job, ModelFiles, Publisher, Release, Run, Stage
from framework.contracts.publishing import Receipt
from framework.core import records
from framework.core.errors import DamageError
from framework.publishing.pipeline import publish
from framework.runs import layout, provenance

log = logging.getLogger(__name__)


class Publish(Hook):
    """Hands the finished model to the publishers that `publishing` turns on, once it is safely stored."""

    stage = Stage.PUBLISH

    def __init__(self) -> None:
        self._pushing: threading.Thread | None = None
        self._pushed_at = -float("inf")
        self._has_news = False

    def bind(self, job: Job) -> None:
        self._publishers = job.publishers

    def check(self, run: Run) -> None:
        if not self._publishers:
            return
        draft = _release(run)
        draft = replace(draft, metrics={**dict.fromkeys(run.plan.metrics), **draft.metrics})
        self._destinations = {name: publisher.destination(draft) for name, publisher in self._publishers.items()}
        done = self._recorded(run)
        self._pending = {name: each for name, each in self._publishers.items() if name not in done}
        run.outcomes["published"] = done
        for publisher in self._pending.values():
            publisher.check(draft)

    def has_work(self, run: Run) -> bool:
        return bool(self._publishers and self._pending)

    def before_run(self, run: Run) -> None:
        for publisher in self._pending.values() if self._publishers else ():
            publisher.prepare(_release(run))

    def after_checkpoint(self, run: Run) -> None:
        self._has_news = True

    def after_step(self, run: Run) -> None:
        """Start a push for the publishers that want models during training.

        Checkpoints that come while a push is under way, or too soon after one, share the next push.
        """
        live = [publisher for publisher in self._publishers.values() if publisher.live_seconds]
        if not (live and self._has_news) or run.step == run.plan.total_steps:
            return
        is_pushing = self._pushing is not None and self._pushing.is_alive()
        interval = max(publisher.live_seconds or 0 for publisher in live)
        if is_pushing or time.monotonic() - self._pushed_at < interval:
            return
        release = _release(run, run.export())
        release = replace(release, facts={**release.facts, "is_interim": True}, versions=run.environment["versions"])
        self._has_news = False
        self._pushed_at = time.monotonic()
        self._pushing = threading.Thread(target=_push, args=(live, release, run), daemon=True)
        self._pushing.start()

    def after_run(self, run: Run) -> None:
        if run.status != "finished" or not self.has_work(run):
            return
        if self._pushing:
            self._pushing.join()
        results = run.outcomes["published"]
        release = replace(_release(run, run.export()), versions=_versions(run))
        try:
            publish(self._publishers, release, results, run.fence)
        finally:
            entries = {
                name: {"destination": self._destinations[name], "result": result} for name, result in results.items()
            }
            run.store({layout.PUBLISHED: records.encode({"step": run.step, "publishers": entries})})

    def _recorded(self, run: Run) -> dict[str, Any]:
        """The results of the publishers that have sent this very model whole."""
        result = run.result
        record = {}
        if result.status == "finished" and (result.stopped_early or result.step == run.plan.total_steps):
            with suppress(DamageError):
                record = records.decode(run.folder.get(layout.PUBLISHED) or b"", (run.folder / layout.PUBLISHED).url)
        entries = record["publishers"] if record.get("step") == result.step else {}
        return {
            name: entry["result"]
            for name, entry in entries.items()
            if entry["destination"] == self._destinations.get(name) and not Receipt.of(entry["result"]).incomplete
        }


def _release(run: Run, files: ModelFiles | None = None) -> Release:
    facts = {**run.plan.facts, "best_step": run.best_step} if run.best_step else run.plan.facts
    return Release(
        name=run.name,
        files=files or ModelFiles(),
        run=run.url,
        metrics=run.result.metrics,
        history=list(run.history),
        monitor=run.monitor,
        facts=facts,
        settings=run.settings,
        held_out=run.plan.held_out,
    )


def _versions(run: Run) -> Mapping[str, str]:
    """The versions that trained the model. An attempt that only publishes may have others."""
    stored = provenance.versions_at(run.folder, run.step) if run.first_step == run.step else None
    return run.environment["versions"] if stored is None else stored


def _push(publishers: list[Publisher], release: Release, run: Run) -> None:
    for publisher in publishers:
        try:
            run.fence()
            publisher.publish(release)
        except Exception as error:
            log.warning("A push during training failed, and a later one takes its place. %s", error)
