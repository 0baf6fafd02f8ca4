"""A run's folder on this machine. Deleting it between attempts loses nothing that was committed."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from hashlib import sha256
from pathlib import Path

from filelock import FileLock, Timeout

from framework.contracts.settings import RunSettings
from framework.core import scratch
from framework.core.errors import ConfigError, FrameworkError, TakenOverError
from framework.storage import Store


class Workspace:
    """The local folders of one run: `scratch` for its checkpoints, and `output` for the files that are synced."""

    def __init__(self, settings: RunSettings, run: Store) -> None:
        self._run = run
        # The same name may be in use under two storage URLs.
        name = f"{run.name}-{sha256(run.url.encode()).hexdigest()[:8]}"
        self._folder = settings.work_dir.expanduser().absolute() / name
        self.scratch = self._folder / "scratch"
        self.output = settings.output_dir.expanduser().absolute() if settings.output_dir else self._folder / "output"

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other processes on this machine out, and provide an empty scratch folder."""
        with ExitStack() as stack:
            if not self.output.is_relative_to(self._folder):
                stack.enter_context(scratch.written_to(self.output, "run.output_dir"))
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(self._folder / "lock", timeout=0))
                shutil.rmtree(self.scratch, ignore_errors=True)
                self.scratch.mkdir()
                self.output.mkdir(parents=True, exist_ok=True)
            except Timeout:
                raise TakenOverError(
                    f"Another process on this machine is training {self._run.url}. Wait for it, or stop it first."
                ) from None
            except OSError as error:
                raise _unwritable(error) from error
            stack.callback(shutil.rmtree, self.scratch, ignore_errors=True)
            yield


@contextmanager
def scratch_folder(settings: RunSettings) -> Iterator[Path]:
    """An empty folder in `run.work_dir`, for the time before a run has a name. It is removed afterwards."""
    with ExitStack() as stack:
        stack.enter_context(scratch.written_to(settings.work_dir.expanduser().absolute(), "run.work_dir"))
        try:
            folder = stack.enter_context(scratch.locked_folder(settings.work_dir))
        except OSError as error:
            raise _unwritable(error) from error
        with scratch.explained():
            yield folder


def _unwritable(error: OSError) -> FrameworkError:
    return scratch.disk_full(error) or ConfigError(
        f"Cannot write to {error.filename}: {error.strerror}. Point run.work_dir or run.output_dir elsewhere."
    )
