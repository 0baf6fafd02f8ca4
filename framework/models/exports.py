"""Recognises the files that runs have exported, in a folder that may also hold their owner's."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from hashlib import sha256

from framework.core.errors import ConfigError, StorageError
from framework.models.model_files import SCHEMA, exported_with
from framework.registry import TRAINERS
from framework.runs.ledger import Ledger
from framework.storage import Store
from framework.storage.refusal import is_refusal

_RUNS_AT_ONCE = 32


class EarlierExports:
    """There are two records: the ledgers of the runs under `root`, and the schema that an export left in `folder`.

    `target` gives the name that an exported file has in `folder`.
    """

    def __init__(self, root: Store, folder: Store, target: Callable[[str], str]) -> None:
        self._root, self._folder, self._target = root, folder, target

    def include(self, name: str, *, is_replaced: bool) -> bool:
        """Whether a file in the folder was exported. One that a new export replaces needs no further proof."""
        if name in self._declared and (is_replaced or name == SCHEMA):
            return True
        hashes = {digest for exported, digest in self._recorded if self._target(exported) == name}
        if hashes and self._digest(name) in hashes:
            return True
        # Where the ledgers know the export, a file with another hash was put in its place by someone else.
        return name in self._declared and (SCHEMA, self._digest(SCHEMA)) not in self._recorded

    @cached_property
    def _declared(self) -> set[str]:
        """The files of the export whose schema lies in the folder."""
        schema = self._folder.get(SCHEMA)
        if names := exported_with(schema):
            return set(map(self._target, names))
        try:
            TRAINERS.get(str(json.loads(schema or b"")["trainer"]))
        except (ValueError, KeyError, TypeError, RecursionError, ConfigError):
            return set()
        return {SCHEMA}  # a plugin's, whose other files only the ledgers know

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

    def _digest(self, name: str) -> str:
        return sha256(self._folder.get(name) or b"").hexdigest()


def _exported_by(run: Store) -> set[tuple[str, str]]:
    with suppress(ConfigError):  # a run of a later release
        files = (file for ledger in Ledger.every(run) for file in ledger.files.items())
        return {(name.removeprefix("model/"), digest) for name, digest in files if name.startswith("model/")}
    return set()
