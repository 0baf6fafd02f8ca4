"""Holds the model that is served, and replaces it when its alias moves."""

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from framework.contracts import Model
from framework.core.errors import FrameworkError, StorageError
from framework.core.secrets import public_url, redact
from framework.models.model_files import digest
from framework.models.reference import load_model, load_resolved, resolve
from framework.models.versions.registered_model import SCHEME, RegisteredModel, alias_in, locate
from framework.storage import Storage
from framework.tasks.serving.connections import renewed
from framework.tasks.serving.periodic import repeated
from framework.tasks.serving.scorer import Scorer

log = logging.getLogger(__name__)

_KEY = "task.model"
_LOOK_RETRY_SECONDS = 3
_LONGEST_PAUSE = 30


class Follower:
    """The model that a reference names now, or else the last good one.

    `scorer_of` prepares a loaded model, given with the name of its version, and raises if it is unfit to serve.
    """

    def __init__(self, reference: str, storage: Storage, scorer_of: Callable[[Model, str], Scorer]) -> None:
        self.reference = public_url(reference)
        self.problem: str | None = None
        """Why `current` may not be the version that the alias points to."""
        self._storage = storage
        self._scorer_of = scorer_of
        self._alias = alias_in(reference)
        self._registered: RegisteredModel | None = None
        self._failures: dict[int, int] = {}
        """For the version that cannot be loaded, how often that was tried."""
        self._retry_at = 0.0

        if reference.startswith(SCHEME):
            registered, number = locate(reference, storage.root, _KEY)
            self._name = registered.name
            self.current = self._load(number)
            """Replaced as a whole, so a request that reads it once has one version from start to end."""
        else:
            files = resolve(reference, storage, _KEY)
            self.current = scorer_of(load_resolved(files, reference, storage, _KEY), digest(files)[:12])

    def following(self, seconds: float) -> AbstractContextManager[None]:
        """Within this block, an alias is looked up so often. Any other reference keeps its model."""
        return repeated(self.look, seconds) if self._alias else nullcontext()

    def look(self) -> None:
        """Look the alias up, and serve its version if that is another. A failure leaves the model as it is."""
        try:
            number = self._look_up()
        except Exception as error:
            self._report(f"Cannot look up {self.reference}", error)
            return
        if str(number) == self.current.version:
            self._serve(self.current)
        elif number not in self._failures or time.monotonic() >= self._retry_at:
            try:
                self._serve(self._load(number))
            except Exception as error:
                if isinstance(error, StorageError):
                    self._storage = renewed(self._storage)
                # It may be repaired, but a large model must not be downloaded again each second until then.
                self._failures = {number: self._failures.get(number, 0) + 1}
                self._retry_at = time.monotonic() + min(self._failures[number], _LONGEST_PAUSE)
                self._report(f"Cannot serve version {number}", error)

    def _look_up(self) -> int:
        """The alias's version. It takes one listing, since the history's entries are read only once."""
        assert self._alias
        if not self._registered:
            self._registered = RegisteredModel(renewed(self._storage, _LOOK_RETRY_SECONDS).root, self._name)
        try:
            return self._registered.version_of(self._alias, _KEY)
        except StorageError:
            self._registered = None
            raise

    def _load(self, number: int) -> Scorer:
        model = load_model(f"{SCHEME}{self._name}/{number}", self._storage, _KEY)
        return self._scorer_of(model, str(number))

    def _serve(self, scorer: Scorer) -> None:
        if scorer is not self.current or self.problem:
            log.info("Serving version %s, which is %s.", scorer.version, self.reference)
        self.current = scorer
        self.problem = None
        self._failures = {}

    def _report(self, what: str, error: Exception) -> None:
        """Note a problem, and log it unless it is the one that was logged last."""
        reason = str(error) if isinstance(error, FrameworkError) else f"{type(error).__name__}: {error}"
        opening = f"{what}, so version {self.current.version} is still served."
        if not (self.problem or "").startswith(opening):
            log.warning("%s %s", opening, reason)
        self.problem = redact(f"{opening} {reason}")
