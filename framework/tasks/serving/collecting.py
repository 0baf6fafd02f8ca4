"""Collects the hard rows of requests, and stores them in `task.hard_folder` without holding up a reply.

They go from memory to a folder on this machine, and from there to the store. So an outage of the store neither loses
them nor fills the memory, and what a stopped server could not send, the next one does.
"""

import logging
import threading
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from framework.contracts import Job, Model
from framework.core.errors import ConfigError, StorageError
from framework.core.secrets import redact
from framework.data import numbers
from framework.data.formats.jsonl import text_of
from framework.data.header import key_of
from framework.data.model import TableModel
from framework.models.mining.hard_rows import hard_rows
from framework.storage import Storage
from framework.tasks.serving.bodies import Record
from framework.tasks.serving.connections import renewed
from framework.tasks.serving.periodic import repeated
from framework.tasks.serving.scorer import Answer

log = logging.getLogger(__name__)

_MOST_WAITING_BYTES = 2 * 2**20  # of the requests; as Python's objects their rows take several times that
_LAST_RETRY_SECONDS = 10  # schedulers kill a process soon after they have asked it to stop


class _Kind(NamedTuple):
    """What rows must have in common to share a file."""

    model: Model
    columns: frozenset[str]
    types: pa.Schema | None


class Collector:
    """The way of hard rows to the folder at `url`. Only `add` is called for a request."""

    def __init__(self, url: str, job: Job) -> None:
        self.problem: str | None = None
        """Why rows are waiting to be stored."""
        self._url = url
        self._storage = job.storage
        self._decimal = job.data.decimal
        folder = job.storage.open(url)
        if folder.size() is not None:  # a wrong bucket or key fails here too, before any request
            raise ConfigError(f"task.hard_folder: {folder.url} is a file. Name a folder.")
        name = f"hard-rows-{sha256(folder.url.encode()).hexdigest()[:8]}"
        self._outbox = Storage().open(job.run.work_dir.expanduser().absolute() / name)
        try:
            Path(self._outbox.path).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"Cannot write to {error.filename}: {error.strerror}. Move run.work_dir.") from error

        self._waiting: deque[tuple[Model, Sequence[Record], pa.Schema | None]] = deque()
        self._waiting_bytes = 0
        self._saving = threading.Lock()
        self._is_full = threading.Event()
        self._has_files = threading.Event()

    def add(self, model: Model, answer: Answer, size: int) -> None:
        """Keep the hard rows of a request whose body had `size` bytes."""
        self._waiting.append((model, answer.hard, answer.types))
        self._waiting_bytes += size
        if self._waiting_bytes > _MOST_WAITING_BYTES:
            self._waiting_bytes = 0
            self._is_full.set()

    @contextmanager
    def storing(self, seconds: float) -> Iterator[None]:
        """Within this block, rows are stored after so many seconds at most, and at its end all that are left."""
        self._has_files.set()  # an earlier server may have left some
        try:
            with (
                repeated(self._try_saving, seconds, self._is_full),
                repeated(self._try_sending, seconds, self._has_files),
            ):
                yield
        finally:
            self._save()
            try:
                self._send(renewed(self._storage, _LAST_RETRY_SECONDS))
            except StorageError as error:
                raise StorageError(
                    f"{error}\nThe hard rows wait in {self._outbox.url}. The same command sends them when it starts."
                ) from error

    def _try_saving(self) -> None:
        try:
            self._save()
        except Exception as error:
            self._report("Some hard rows are lost, since they cannot be saved on this machine.", error)

    def _save(self) -> None:
        """Move the waiting rows to files on this machine."""
        with self._saving:
            groups: defaultdict[_Kind, list[Record]] = defaultdict(list)
            for _ in range(len(self._waiting)):
                model, rows, types = self._waiting.popleft()
                for row in rows:
                    groups[_Kind(model, frozenset(row), types)].append(row)
            for kind, records in groups.items():
                with hard_rows(self._outbox, kind.model, self._decimal) as write:
                    write(pa.Table.from_pylist(records, kind.types) if kind.types else _as_text(records, kind.model))
                self._has_files.set()

    def _try_sending(self) -> None:
        try:
            self._send(self._storage)
            self.problem = None
        except Exception as error:
            self._storage = renewed(self._storage)
            self._report(f"Hard rows wait in {self._outbox.url}, and are sent later.", error)

    def _send(self, storage: Storage) -> None:
        """Move the files on this machine to the store. One of the same name has the same rows, and perhaps labels."""
        folder = storage.open(self._url)
        for entry in self._outbox.files():
            if (content := self._outbox.get(entry.name)) is not None:  # another server may share the work folder
                folder.create(entry.name, content)
                self._outbox.delete([entry.name])

    def _report(self, what: str, error: Exception) -> None:
        if not (self.problem or "").startswith(what):
            log.warning("%s %s", what, error)
        self.problem = redact(f"{what} {error}")


def _as_text(records: Sequence[Record], model: Model) -> pa.Table:
    """Records with the same keys as a table of text, since in JSON a column may mix types."""
    numeric = set(map(key_of, model.schema.numeric_inputs)) if isinstance(model, TableModel) else set()
    columns = {}
    for name in filter(str.strip, records[0]):
        cells = [_encodable(text_of(record[name])) for record in records]
        if key_of(name) in numeric:  # one client may send true and another 1, and the reader refuses both in one file
            cells = [text_of(numbers.TRUTHS.get(str(cell).strip().lower(), cell)) for cell in cells]
        columns[_encodable(name)] = pa.array(cells, pa.string())
    return pa.table(columns)


def _encodable(text: str | None) -> str | None:
    """JSON can hold half of a character, which UTF-8 cannot."""
    return text and text.encode(errors="replace").decode()
