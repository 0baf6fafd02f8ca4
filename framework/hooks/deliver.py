"""The hook that copies the finished model to where it is served from."""

import logging

from framework.contracts import Hook, ModelFiles, Run, Stage
from framework.contracts.model import SCHEMA_FILE
from framework.core import urls
from framework.core.annotations import OutputUrl
from framework.core.errors import ConfigError, StorageError
from framework.core.scratch import temporary_folder
from framework.models.exports import EarlierExports
from framework.models.model_files import FOR_OPENMMLAB, WEIGHT_FILES, has_usual_name, schema_first
from framework.runs import layout
from framework.storage.hashing import sha256_of
from framework.storage.refusal import is_refusal

log = logging.getLogger(__name__)

# A destination that does not exist yet is a folder, unless it has one of these.
_FILE_EXTENSIONS = (".ubj", ".safetensors")


class Deliver(Hook):
    """Copies the finished model to a URL of its own, from which something serves it.

    `destination` is a folder, or the model's file, with the schema beside it. It is untouched until training succeeds.
    What an earlier export left there is removed. Any other file stays, or is copied to the run before it is replaced.
    With `replaces_any_model`, a model from elsewhere is moved to the run too, so that nothing can serve it instead.
    """

    stage = Stage.PUBLISH

    def __init__(self, destination: OutputUrl, replaces_any_model: bool = False) -> None:
        urls.check_spelling(destination, "The deliver hook's destination")
        self._url = destination
        self._replaces_any_model = replaces_any_model

    def check(self, run: Run) -> None:
        self._destination = run.storage.open(self._url)
        self._is_file = self._destination.size() is not None or self._destination.name.endswith(_FILE_EXTENSIONS)
        self._folder = self._destination.parent if self._is_file else self._destination
        run.outcomes["delivered"] = self._destination.url

    def has_work(self, run: Run) -> bool:
        model = run.folder / layout.MODEL
        names = [entry.name for entry in model.files()]
        return any(sha256_of(self._folder, self._target(name)) != sha256_of(model, name) for name in names)

    def after_run(self, run: Run) -> None:
        if run.status != "finished":
            return
        files = self._as_delivered(run.export())
        new = set(files)
        earlier = EarlierExports(run.storage.root, self._folder, self._target)
        present = self._present(new | earlier.declared)
        # The old schema is part of the evidence, so every file is judged before anything is written.
        exported = {name for name in present if earlier.include(name, is_replaced=name in new)}
        if self._is_file and self._destination.name not in present:
            exported &= new  # the others go with another model's file
            self._warn_of_shared_schema(files)

        run.fence()
        rivals = present & WEIGHT_FILES if self._replaces_any_model and not self._is_file else set()
        for name in sorted((present - exported) & (new | rivals)):
            self._keep_copy(run, name, files)
        exported |= rivals
        for name in schema_first(files):
            self._folder.put(name, files.content(name))
        self._remove(sorted(exported - new))
        if others := sorted(present - exported - new):
            log.warning(
                "%s also holds %s, which this model does not include. Nothing shows that an export left them "
                "behind, so they stay. Make sure that whatever serves the model loads only %s.",
                self._folder.url,
                ", ".join(others),
                " and ".join(sorted(files)),
            )

    def _target(self, name: str) -> str:
        """The name that an exported file gets at the destination."""
        return self._destination.name if self._is_file and name not in (SCHEMA_FILE, FOR_OPENMMLAB) else name

    def _as_delivered(self, exported: ModelFiles) -> ModelFiles:
        files = exported.renamed(self._target)
        is_listed = not all(map(has_usual_name, exported))  # its schema would name a file that is not there
        if len(files) < len(exported) or (is_listed and set(files) != set(exported)):
            raise ConfigError(
                f"The model is a folder of {len(exported)} files, and the deliver hook's destination, "
                f"{self._destination.url}, names one file. Name a folder, and run the command again."
            )
        return files

    def _present(self, known: set[str]) -> set[str]:
        """The files at the destination that could be taken for part of the model. `known` are of some export."""
        if self._is_file:
            names = (self._destination.name, SCHEMA_FILE, FOR_OPENMMLAB)
            return {name for name in names if self._folder.size(name) is not None}
        return {entry.name for entry in self._folder.files() if has_usual_name(entry.name) or entry.name in known}

    def _warn_of_shared_schema(self, files: ModelFiles) -> None:
        if SCHEMA_FILE in files and self._folder.get(SCHEMA_FILE) not in (None, files[SCHEMA_FILE]):
            log.warning(
                "The %s in %s now describes %s, and no other model there. Give each model a folder of its own.",
                SCHEMA_FILE,
                self._folder.url,
                self._destination.name,
            )

    def _keep_copy(self, run: Run, name: str, files: ModelFiles) -> None:
        """Copy someone else's file to the run, unless the new model has the very same."""
        copy = run.folder / layout.replaced(run.attempt, name)
        with temporary_folder() as scratch:
            if not self._folder.download(name, scratch / name):
                return
            theirs = ModelFiles.in_folder(scratch)
            if name in files and files.sha256(name) == theirs.sha256(name):
                return
            copy.put("", theirs.content(name))  # not in the background: it must be stored before it is replaced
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
