"""Temporary folders. While a job runs they lie in its `run.work_dir`, where the next job removes what a kill left."""

import errno
import shutil
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from uuid import uuid4

from filelock import FileLock, Timeout

from framework.errors import StorageError

_work_dirs: list[Path] = []
"""Those of the jobs under way, innermost last. It is shared by all threads, since a job has several."""
_lock = threading.Lock()


@contextmanager
def inside(work_dir: Path) -> Iterator[None]:
    """Have `temporary_folder` use this work folder until the block ends."""
    folder = work_dir.expanduser().absolute()
    _work_dirs.append(folder)
    try:
        yield
    finally:
        _work_dirs.remove(folder)


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """An empty folder that is removed afterwards. A full disk raises a StorageError that says where.

    Outside a job, or where the work folder cannot be written, it lies in the system's temporary folder. So a task
    that only reads also works from a read-only folder.
    """
    with ExitStack() as stack:
        folder = None
        if _work_dirs:
            with suppress(OSError):
                folder = stack.enter_context(locked_folder(_work_dirs[-1]))
        parent, setting = (_work_dirs[-1], "run.work_dir") if folder else (Path(gettempdir()), "TMPDIR")
        try:
            yield folder or Path(stack.enter_context(TemporaryDirectory(prefix="framework-")))
        except OSError as error:
            if is_disk_full(error):
                raise StorageError(
                    f"The folder {parent} is full ({error.strerror}). "
                    f"Free some space or move {setting}, then run the same command again."
                ) from error
            raise


@contextmanager
def locked_folder(work_dir: Path) -> Iterator[Path]:
    """A new folder in a work folder. Its lock shows that it is in use, and those without a live lock are removed."""
    parent = work_dir.expanduser().absolute() / ".scratch"
    folder = parent / uuid4().hex
    with ExitStack() as stack:
        with _lock:
            parent.mkdir(parents=True, exist_ok=True)
            for other in [path for path in parent.iterdir() if path.is_dir()]:
                with suppress(Timeout), FileLock(f"{other}.lock", timeout=0):
                    _remove(other)
            stack.enter_context(FileLock(f"{folder}.lock", thread_local=False))
            stack.callback(_remove, folder)
            folder.mkdir()
        yield folder


def is_disk_full(error: BaseException) -> bool:
    """Whether a write failed for lack of space, quota or allowed file size."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    Path(f"{folder}.lock").unlink(missing_ok=True)
