"""A private copy of rows, so that what was read once can be read again whatever happens to its files."""

import threading
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import SpooledTemporaryFile

import pyarrow as pa

_MOST_IN_MEMORY = 4 * 2**20


class Spool:
    """Tables in a compressed file without a name. It lasts as long as this object, and a kill leaves nothing behind."""

    def __init__(self, folder: Path) -> None:
        self._file = SpooledTemporaryFile(_MOST_IN_MEMORY, dir=str(folder))  # noqa: SIM115
        self._ends = [0]
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def add(self, batch: pa.Table) -> None:
        """Append a batch."""
        sink = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_stream(sink, batch.schema, options=options) as stream:
            stream.write_table(batch)
        with self._lock:
            self._file.seek(self._ends[-1])
            self._ends.append(self._ends[-1] + self._file.write(sink.getvalue()))
            self._file.flush()  # a full disk shows now, and not after training

    def keeping(self, batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """The same batches, each added as it passes."""
        for batch in batches:
            self.add(batch)
            yield batch

    def __iter__(self) -> Iterator[pa.Table]:
        """The batches that were added, in order. Several threads may read at once."""
        for start, end in zip(self._ends, self._ends[1:], strict=False):
            with self._lock:
                self._file.seek(start)
                content = self._file.read(end - start)
            yield pa.ipc.open_stream(content).read_all()
