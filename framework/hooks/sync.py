"""The hook that uploads a local folder while the run goes."""

from pathlib import Path

from pydantic import PositiveFloat, PositiveInt

from framework.contracts import Hook, Job, Run, Stage
from framework.contracts.settings import Names
from framework.core import urls
from framework.core.annotations import OutputPath, OutputUrl
from framework.runs import layout
from framework.storage.sync.folder import Folder, Patterns
from framework.storage.sync.mirror import RESCAN_SECONDS, Mirror


class Sync(Hook):
    """Uploads a folder while the run goes, and all of it by the end, however the run ends.

    By default `run.output_dir` goes to the run's `output/`, on file events. Any `every_*` setting replaces the
    events, unless `watch` asks for both.
    """

    stage = Stage.UPLOAD

    def __init__(
        self,
        folder: OutputPath | None = None,
        destination: OutputUrl | None = None,
        allow_patterns: Names = (),
        ignore_patterns: Names = (),
        watch: bool | None = None,
        every_seconds: PositiveFloat | None = None,
        every_n_steps: PositiveInt | None = None,
        every_n_epochs: PositiveInt | None = None,
    ) -> None:
        urls.check_spelling(destination or "", "The sync hook's destination")
        self._folder = folder
        self._url = destination
        self._patterns = Patterns(allow_patterns, ignore_patterns)
        self._steps = every_n_steps
        self._epochs = every_n_epochs
        self._watch = not (every_seconds or every_n_steps or every_n_epochs) if watch is None else watch
        self._seconds = every_seconds or (RESCAN_SECONDS if self._watch else None)

    def bind(self, job: Job) -> None:
        self._work_dir = job.run.work_dir

    def check(self, run: Run) -> None:
        self._destination = run.storage.open(self._url) if self._url else run.folder / layout.OUTPUT
        own = [Path(place.path) for place in (run.storage.root, run.folder, self._destination) if place.is_local]
        extra = None if self._folder else run.extra_files
        folder = Folder(self._folder or run.output_dir, self._patterns, [*own, self._work_dir], extra)
        self._mirror = Mirror(folder, self._destination, run.fence)
        if self._url:
            self._mirror.uploader.listing()  # a wrong bucket or key fails before training

    def before_run(self, run: Run) -> None:
        self._mirror.start(self._watch, self._seconds)

    def after_step(self, run: Run) -> None:
        if self._steps and run.step % self._steps == 0:
            self._mirror.request_scan()

    def after_epoch(self, run: Run) -> None:
        if self._epochs and run.epoch % self._epochs == 0:
            self._mirror.request_scan()

    def after_run(self, run: Run) -> None:
        self._mirror.drain()
