from pathlib import PurePosixPath

from framework.contracts import Hook, Run, Stage


class Deliver(Hook):
    """Copies the finished model to a place of its own, from which something serves it.

    `destination` is a folder, or the model's file, with the schema beside it. It is untouched until training succeeds.
    """

    stage = Stage.PUBLISH

    def __init__(self, destination: str) -> None:
        self._url = destination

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
        run.fence()
        for name in sorted(files, key=lambda name: name != "schema.json"):
            self._folder.put(name, files[name])
        if not self._is_file:
            old = (entry.name for entry in self._folder.files() if entry.name not in files)
            self._folder.delete(name for name in old if "/" not in name and PurePosixPath(name).stem == "model")

    def _target(self, name: str) -> str:
        return self._place.name if self._is_file and name not in ("schema.json", "model.pth") else name
