"""Recognises the files that runs have exported, in a folder that may also hold their owner's."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property

from framework.contracts.model import SCHEMA_FILE
from framework.core.errors import ConfigError, StorageError
from framework.models.model_files import RECORD, Header, written_earlier
from framework.registry import TRAINERS
from framework.runs.ledger import Ledger
from framework.storage import Store
from framework.storage.hashing import sha256_of
from framework.storage.refusal import is_refusal

_RUNS_AT_ONCE = 32


class EarlierExports:
    """Knows which files in `folder` came from an export.

    It goes by two records: the ledgers of the runs under `root`, and the schema that an export left in `folder`.
    `target` gives the name that an exported file has in `folder`.
    """

    def __init__(self, root: Store, folder: Store, target: Callable[[str], str]) -> None:
        self._root = root
        self._folder = folder
        self._target = target

    def include(self, name: str, *, is_replaced: bool) -> bool:
        """Whether a file in the folder was exported. One that a new export replaces needs no further proof."""
        if name in self.declared and (is_replaced or name in (SCHEMA_FILE, RECORD)):
            return True
        hashes = {digest for exported, digest in self._recorded if self._target(exported) == name}
        if hashes and self._digest(name) in hashes:
            return True
        # Where the ledgers know the export, a file with another hash was put in its place by someone else.
        return name in self.declared and (SCHEMA_FILE, self._digest(SCHEMA_FILE)) not in self._recorded

    @cached_property
    def declared(self) -> set[str]:
        """The files of the export whose schema lies in the folder."""
        schema = self._folder.get(SCHEMA_FILE)
        if names := written_earlier(self._folder.get):
            return set(map(self._target, names))
        header = Header.of(schema)
        if not header:
            return set()
        try:
            TRAINERS.get(str(header.trainer))
        except ConfigError:
            return set()
        return {SCHEMA_FILE}  # a plugin's, whose other files only the ledgers know

    @cached_property
    def _recorded(self) -> set[tuple[str, str]]:
        """The name and hash of each file that any attempt of any run has exported."""
        try:
            with ThreadPoolExecutor(_RUNS_AT_ONCE) as pool:
                return set().union(*pool.map(_exported_by, [self._root / name for name in self._root.folders()]))
        except StorageError as error:
            if not is_refusal(error):
                raise
            return set()  # these credentials may not look at other runs

    def _digest(self, name: str) -> str | None:
        return sha256_of(self._folder, name)


def _exported_by(run: Store) -> set[tuple[str, str]]:
    with suppress(ConfigError):  # a run of a later release
        return {file for ledger in Ledger.every(run) for file in ledger.model_hashes.items()}
    return set()
