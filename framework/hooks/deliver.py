"""The hook that copies the finished model to where it is served from."""

import logging
from typing import Any

from framework.contracts import Hook, Job, Run, Stage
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
    A fold's model is not delivered, since it only serves to estimate a score.
    """

    stage = Stage.PUBLISH

    def __init__(self, destination: OutputUrl, replaces_any_model: bool = False) -> None:
        urls.check_spelling(destination, "The deliver hook's destination")
        self._url = destination
        self._replaces_any_model = replaces_any_model
        self._is_fold = False

    def bind(self, job: Job) -> None:
        self._is_fold = bool(job.data.folds)

    def check(self, run: Run) -> None:
        if self._is_fold:
            return
        destination = run.storage.open(self._url)
        is_file = destination.size() is not None or destination.name.endswith(_FILE_EXTENSIONS)
        self._delivery = Delivery(destination, run.storage.root, is_file, self._replaces_any_model)
        run.outcomes["delivered"] = destination.url

    def has_work(self, run: Run) -> bool:
        return not self._is_fold and not self._delivery.holds(run.folder / layout.MODEL)

    def after_run(self, run: Run) -> None:
        if run.status == "finished" and not self._is_fold:
            self._delivery.write(run.export(), run.folder / layout.replaced(run.attempt), run.fence)

    def after_task(self, task: str, result: Any, error: BaseException | None) -> None:
        if not error and (task == "cv" or (task == "train" and self._is_fold)):
            log.warning(
                "A fold's model only serves to estimate a score, so nothing went to %s. "
                "To deliver a model, use task=train without data.folds.",
                public_url(self._url),
            )
        if task in ("publish", "promote", "rollback") and not error and "folder" not in result["published"]:
            log.warning(
                "The deliver hook acts only on a training run, so nothing went to %s. "
                "To deliver a stored model, add publishing=folder publishing.destination=<url>.",
                public_url(self._url),
            )
