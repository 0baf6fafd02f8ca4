"""Writes checkpoints: first their parts, and last the manifest that commits them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from hashlib import file_digest, sha256
from itertools import count
from pathlib import Path
from typing import Any

import zstandard

from framework.contracts import CheckpointRecord, Content, ModelFiles, Snapshot
from framework.runs.checkpoints.journal import Chain, Journal, entries
from framework.runs.checkpoints.manifest import COMPRESSION_LEVEL, Inline, Manifest, Name, Part, encode
from framework.storage import Store

_LARGEST_INLINE_FILE = 256 * 1024
_LARGEST_INLINE_LASTING_FILE = 4096  # it would be sent again with every manifest


class Committer:
    """Writes one attempt's checkpoints. Calls must come one at a time, in the order of their steps.

    `journal` is the path of the journal's local copy. `fence` raises if another attempt has taken the run over.
    """

    def __init__(self, store: Store, journal: Path, fence: Callable[[], None]) -> None:
        self._store = store
        self._fence = fence
        self._journal = Journal(journal)
        self._staging = journal.with_name("staged")
        # Checkpoints alternate between two chains, so no one file is needed by two checkpoints in a row.
        # Both start empty: an earlier attempt may still be deleting its own files.
        self._chains = [Chain(), Chain()]
        self._lasting: list[dict[tuple[str, str], Part]] = [{}, {}]
        """For each chain, the parts that hold its latest checkpoint's lasting files, by the file's name and hash."""

    @property
    def in_use(self) -> set[str]:
        """The parts that later checkpoints will build on."""
        journal = {part.name for chain in self._chains for part in chain.parts}
        return journal | {part.name for parts in self._lasting for part in parts.values()}

    def skip(self, snapshot: Snapshot) -> None:
        """Commit nothing, but keep what the snapshot has added to the journal for the next checkpoint."""
        self._journal.append(snapshot.appended)

    def commit(self, record: CheckpointRecord, state: Mapping[str, Any], snapshot: Snapshot) -> Manifest:
        """Upload the parts, check that the run is still ours, and only then write the manifest."""
        stems = (Name(record.attempt, record.step, str(number)) for number in count())
        self._journal.append(snapshot.appended)
        self._chains.reverse()
        self._lasting.reverse()
        chain = self._chains[0]
        start = chain.advance(self._journal.size)
        if start is not None:
            part = self._upload_compressed(stems, self._journal.read_from(start))
            chain.add(part, start, self._journal.size)

        small = {
            name: content
            for name, content in snapshot.files.items()
            if isinstance(content, bytes) and len(content) <= _LARGEST_INLINE_FILE
        }
        files = {name: self._upload(stems, content) for name, content in snapshot.files.items() if name not in small}
        lasting = snapshot.lasting
        small |= {name: lasting[name] for name in lasting if lasting.size(name) <= _LARGEST_INLINE_LASTING_FILE}
        files |= self._upload_lasting(stems, lasting.only(name for name in lasting if name not in small))
        manifest = Manifest(record, state, chain.parts, files)
        stored = encode(manifest, Inline(b"".join(self._journal.read_from(chain.end)), entries(small)))
        self._fence()
        self._store.put(str(manifest.name), stored)
        return manifest

    def _upload(self, stems: Iterator[Name], content: Content) -> Part:
        """Store one of a snapshot's files as a part, under the next of `stems`."""
        if isinstance(content, bytes):
            return self._upload_compressed(stems, [content])
        # What a trainer writes itself is large and mostly tensors, on which compression does not pay.
        name = f"{next(stems)}.part"
        try:
            content(self._staging)
            with self._staging.open("rb") as file:
                part = Part(name, self._staging.stat().st_size, file_digest(file, "sha256").hexdigest())
            self._store.put(name, self._staging)
        finally:
            self._staging.unlink(missing_ok=True)
        return part

    def _upload_lasting(self, stems: Iterator[Name], files: ModelFiles) -> dict[str, Part]:
        """The parts for these files. Only those that the current chain lacks are uploaded."""

        def upload(name: str) -> Part:
            content = files.content(name)
            if isinstance(content, bytes):
                return self._upload_compressed(stems, [content])
            part = Part(f"{next(stems)}.part", files.size(name), files.sha256(name))
            self._store.put(part.name, content)
            return part

        stored = self._lasting[0]
        self._lasting[0] = {
            (name, sha): stored.get((name, sha)) or upload(name) for name, sha in files.hashes().items()
        }
        return {name: part for (name, _), part in self._lasting[0].items()}

    def _upload_compressed(self, stems: Iterator[Name], chunks: Iterable[bytes]) -> Part:
        name = f"{next(stems)}.zst"
        compressor = zstandard.ZstdCompressor(COMPRESSION_LEVEL).compressobj()
        packed = b"".join([*map(compressor.compress, chunks), compressor.flush()])
        self._store.put(name, packed)
        return Part(name, len(packed), sha256(packed).hexdigest())
