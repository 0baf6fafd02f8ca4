"""The hook that copies the finished model to where it is served from."""

import logging
from typing import Any

from framework.contracts import Hook, Run, Stage
from framework.core import urls
from framework.core.annotations import OutputUrl
from framework.core.secrets import public_url
from framework.publishing.delivery import Delivery
from framework.runs import layout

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
        destination = run.storage.open(self._url)
        is_file = destination.size() is not None or destination.name.endswith(_FILE_EXTENSIONS)
        self._delivery = Delivery(destination, run.storage.root, is_file, self._replaces_any_model)
        run.outcomes["delivered"] = destination.url

    def has_work(self, run: Run) -> bool:
        return not self._delivery.holds(run.folder / layout.MODEL)

    def after_run(self, run: Run) -> None:
        if run.status == "finished":
            self._delivery.write(run.export(), run.folder / layout.replaced(run.attempt), run.fence)

    def after_task(self, task: str, result: Any, error: BaseException | None) -> None:
        if task in ("publish", "promote", "rollback") and not error and "folder" not in result["published"]:
            log.warning(
                "The deliver hook acts only on a training run, so nothing went to %s. "
                "To deliver a stored model, add publishing=folder publishing.destination=<url>.",
                public_url(self._url),
            )
