import logging
from collections.abc import Mapping

from framework.contracts import Hook, Run, Stage
from framework.core import urls
from framework.core.annotations import OutputUrl
from framework.core.errors import StorageError
from framework.models.exports import EarlierExports
from framework.models.model_files import MODEL_FILES, SCHEMA
from framework.models.versions.registered_model import is_model_file
from framework.storage.refusal import is_refusal

log = logging.getLogger(__name__)

_PTH = "model.pth"


class Deliver(Hook):
    """Copies the finished model to a place of its own, from which something serves it.

    `destination` is a folder, or the model's file, with the schema beside it. It is untouched until training succeeds.
    What an earlier export left there is removed. Any other file stays, or is copied to the run before it is replaced.
    With `replaces_any_model`, a model from elsewhere is moved to the run too, so that nothing can serve it instead.
    """

    stage = Stage.PUBLISH

    def __init__(self, destination: OutputUrl, replaces_any_model: bool = False) -> None:
        urls.check_spelling(destination, "The deliver hook's destination")
        self._url, self._replaces_any_model = destination, replaces_any_model

    def check(self, run: Run) -> None:
        self._place = run.storage.open(self._url)
        self._is_file = self._place.size() is not None or self._place.name.endswith((".ubj", ".safetensors"))
        self._folder = self._place.parent if self._is_file else self._place
        run.outcomes["delivered"] = self._place.url

    def has_work(self, run: Run) -> bool:
        names = [entry.name for entry in run.folder.files("model")]
        return any(self._folder.get(self._target(name)) != run.folder.get(f"model/{name}") for name in names)

    def after_run(self, run: Run) -> None:
        if run.status != "finished":
            return
        files = {self._target(name): content for name, content in run.export().items()}
        present = self._present()
        earlier = EarlierExports(run.storage.root, self._folder, self._target)
        # The old schema is part of the evidence, so every file is judged before anything is written.
        exported = {name for name in present if earlier.include(name, is_replaced=name in files)}
        if self._is_file and self._place.name not in present:
            exported -= present - files.keys()  # they go with another model's file
            self._warn_of_shared_schema(files)

        run.fence()
        rivals = present & MODEL_FILES if self._replaces_any_model and not self._is_file else set()
        for name in sorted((present - exported) & (files.keys() | rivals)):
            self._keep_copy(run, name, files.get(name))
        exported |= rivals
        for name in sorted(files, key=lambda name: name != SCHEMA):
            self._folder.put(name, files[name])
        self._remove(sorted(exported - files.keys()))
        if others := sorted(present - exported - files.keys()):
            log.warning(
                "%s also holds %s, which this model does not include. Nothing shows that an export left them "
                "behind, so they stay. Make sure that whatever serves the model loads only %s.",
                *(self._folder.url, ", ".join(others), " and ".join(sorted(files))),
            )

    def _target(self, name: str) -> str:
        return self._place.name if self._is_file and name not in (SCHEMA, _PTH) else name

    def _present(self) -> set[str]:
        """The files at the destination that could be taken for part of the model."""
        if self._is_file:
            return {name for name in (self._place.name, SCHEMA, _PTH) if self._folder.size(name) is not None}
        return {entry.name for entry in self._folder.files() if is_model_file(entry.name)}

    def _warn_of_shared_schema(self, files: Mapping[str, bytes]) -> None:
        if SCHEMA in files and self._folder.get(SCHEMA) not in (None, files[SCHEMA]):
            log.warning(
                "The %s in %s now describes %s, and no other model there. Give each model a folder of its own.",
                *(SCHEMA, self._folder.url, self._place.name),
            )

    def _keep_copy(self, run: Run, name: str, replacement: bytes | None) -> None:
        if (content := self._folder.get(name)) is None or content == replacement:
            return
        copy = run.folder / f"replaced/attempt-{run.attempt}/{name}"
        copy.put("", content)  # not in the background, since it must be stored before the file is replaced
        log.warning(
            "%s comes from no known export, and the new model replaces it. A copy is kept as %s.",
            *((self._folder / name).url, copy.url),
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
