"""Writes a model to the folder or file from which it is served, without losing anything that lies there."""

import logging
from collections.abc import Callable

from framework.contracts import ModelFiles
from framework.contracts.model import SCHEMA_FILE
from framework.core.errors import ConfigError, StorageError
from framework.core.scratch import temporary_folder
from framework.models.exports import EarlierExports
from framework.models.model_files import (
    FOR_OPENMMLAB,
    RECORD,
    WEIGHT_FILES,
    has_usual_name,
    schema_first,
    shadowing,
    with_record,
)
from framework.publishing.needs import Needs
from framework.storage import Store
from framework.storage.hashing import sha256_of
from framework.storage.refusal import is_refusal

log = logging.getLogger(__name__)


class Delivery:
    """One destination: a folder, or with `is_file` the model's file, with the schema beside it.

    What an earlier export left there is removed. Any other file stays, or is copied away before it is replaced.
    With `replaces_any_model`, a model from elsewhere is moved away too, so that nothing can serve it instead.
    `root` is the storage, whose runs' ledgers tell which files were exported.
    """

    def __init__(
        self, destination: Store, root: Store, is_file: bool = False, replaces_any_model: bool = False
    ) -> None:
        self._destination = destination
        self._root = root
        self._is_file = is_file
        self._replaces_any_model = replaces_any_model
        self._folder = destination.parent if is_file else destination

    def holds(self, model: Store) -> bool:
        """Whether the destination has every file of this stored model."""
        names = [entry.name for entry in model.files()]
        return all(sha256_of(self._folder, self._target(name)) == sha256_of(model, name) for name in names)

    def write(self, model: ModelFiles, backup: Store, fence: Callable[[], None] = lambda: None) -> None:
        """Deliver a model. Other people's files that must go are copied to `backup` first."""
        files = self._as_one_file(model) if self._is_file else with_record(model)
        new = set(files)
        earlier = EarlierExports(self._root, self._folder, self._target)
        present, shadows = self._present(new, earlier.declared)
        # The old schema is part of the evidence, so every file is judged before anything is written.
        exported = {name for name in present if earlier.include(name, is_replaced=name in new)}
        if self._is_file and self._destination.name not in present:
            exported &= new  # the others go with another model's file
            self._warn_of_shared_schema(files)
        rivals = set()
        if self._replaces_any_model and not self._is_file:
            rivals = (present & WEIGHT_FILES) | shadows
        elif foreign := sorted(shadows - exported):
            raise ConfigError(
                f"{self._folder.url} holds a {foreign[0]} that no known export wrote, and that would be loaded in "
                "place of this model. Remove it there, or choose another destination."
            )

        fence()
        for name in sorted((present - exported) & (new | rivals)):
            self._keep_copy(name, files, backup / name)
        exported |= rivals
        # Files with unusual names go first: once the old list is overwritten, a rerun could not tell them from others'.
        listed_only = {name for name in exported - new if not has_usual_name(name) and name != RECORD}
        self._remove(sorted(listed_only))
        for name in schema_first(files):
            self._folder.put(name, files.content(name))
        self._remove(sorted(exported - new - listed_only))
        if others := sorted(present - exported - new):
            log.warning(
                "%s also holds %s, which this model does not include. Nothing shows that an export left them "
                "behind, so they stay. Make sure that whatever serves the model loads only %s.",
                self._folder.url,
                ", ".join(others),
                " and ".join(sorted(files)),
            )
        if needs := Needs.of(model):
            log.warning(
                "The model in %s needs %s in its %s. Serve it with framework.load or task=predict, "
                "since the model's file alone gives other predictions.",
                self._folder.url,
                needs,
                SCHEMA_FILE,
            )

    def _target(self, name: str) -> str:
        """The name that an exported file gets at the destination."""
        return self._destination.name if self._is_file and name not in (SCHEMA_FILE, FOR_OPENMMLAB) else name

    def _as_one_file(self, exported: ModelFiles) -> ModelFiles:
        files = exported.renamed(self._target)
        is_listed = not all(map(has_usual_name, exported))  # its schema would name a file that is not there
        if len(files) < len(exported) or (is_listed and set(files) != set(exported)):
            raise ConfigError(
                f"The model is a folder of {len(exported)} files, and the deliver hook's destination, "
                f"{self._destination.url}, names one file. Name a folder, and run the command again."
            )
        return files

    def _present(self, new: set[str], earlier: set[str]) -> tuple[set[str], set[str]]:
        """The files there that could be taken for part of the model, and those that would be loaded in its place."""
        if self._is_file:
            candidates = (self._destination.name, SCHEMA_FILE, FOR_OPENMMLAB)
            return {name for name in candidates if self._folder.size(name) is not None}, set()
        names = [entry.name for entry in self._folder.files()]
        shadows = set() if all(map(has_usual_name, new)) else set(shadowing(new, names))
        known = new | earlier | shadows
        return {name for name in names if has_usual_name(name) or name in known}, shadows

    def _warn_of_shared_schema(self, files: ModelFiles) -> None:
        if SCHEMA_FILE in files and self._folder.get(SCHEMA_FILE) not in (None, files[SCHEMA_FILE]):
            log.warning(
                "The %s in %s now describes %s, and no other model there. Give each model a folder of its own.",
                SCHEMA_FILE,
                self._folder.url,
                self._destination.name,
            )

    def _keep_copy(self, name: str, files: ModelFiles, copy: Store) -> None:
        """Copy someone else's file away, unless the new model has the very same."""
        with temporary_folder() as scratch:
            if not self._folder.download(name, scratch / name):
                return
            theirs = ModelFiles.in_folder(scratch)
            if name in files and files.sha256(name) == theirs.sha256(name):
                return
            copy.put("", theirs.content(name))
        log.warning(
            "%s comes from no known export, and the new model replaces it. A copy is kept as %s.",
            (self._folder / name).url,
            copy.url,
        )

    def _remove(self, names: list[str]) -> None:
        if not names:
            return
        try:
            self._folder.delete(names)
        except StorageError as error:
            if not is_refusal(error):
                raise
            log.warning("An earlier export's %s must be removed by hand. %s", ", ".join(names), error)
        else:
            log.info("Removed an earlier export's %s from %s.", ", ".join(names), self._folder.url)
