"""A run's folder on this machine. Deleting it between attempts loses nothing that was committed."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from hashlib import sha256
from pathlib import Path

from filelock import FileLock, Timeout

from framework.contracts.settings import RunSettings
from framework.core import records, scratch
from framework.core.errors import ConfigError, DamageError, FrameworkError, TakenOverError
from framework.runs import layout
from framework.storage import Store


class Workspace:
    """The local folders of one run: `scratch` for its checkpoints, and `output` for the files that are synced."""

    def __init__(self, settings: RunSettings, run: Store) -> None:
        self._run = run
        # The same name may be in use under two storage URLs.
        name = f"{run.name}-{sha256(run.url.encode()).hexdigest()[:8]}"
        self._folder = settings.work_dir.expanduser().absolute() / name
        self.scratch = self._folder / "scratch"
        self._chosen_output = settings.output_dir
        self._claim_note = self._folder / "claim.json"

    @cached_property
    def output(self) -> Path:
        """The folder that is synced. Our own is emptied first if it is left from a deleted run of the same name."""
        if self._chosen_output:
            return self._chosen_output.expanduser().absolute()
        output = self._folder / "output"
        if self._is_of_deleted_run(output):
            shutil.rmtree(output, ignore_errors=True)
            with suppress(OSError):  # `held` reports a folder that cannot be written to
                self._claim_note.unlink()
        return output

    def note_claim(self, attempt: int, record: bytes | None) -> None:
        """Keep a copy of this attempt's claim. Once the run no longer has that claim, the files here are another's."""
        self._claim_note.write_bytes(records.encode({"attempt": attempt, "sha256": _hash(record)}))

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

    def _is_of_deleted_run(self, output: Path) -> bool:
        try:
            note = records.decode(self._claim_note.read_bytes(), str(self._claim_note))
        except (OSError, DamageError):  # no attempt has run here, or one of an earlier release
            return os.path.isdir(output / layout.LOGS) and self._run.size(layout.IDENTITY) is None  # noqa: PTH112
        return bool(_hash(self._run.get(layout.claim(note["attempt"]))) != note["sha256"])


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


def _hash(claim: bytes | None) -> str:
    return sha256(claim or b"").hexdigest()


def _unwritable(error: OSError) -> FrameworkError:
    return scratch.disk_full(error) or ConfigError(
        f"Cannot write to {error.filename}: {error.strerror}. Point run.work_dir or run.output_dir elsewhere."
    )
