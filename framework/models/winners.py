"""Finds the run that a study's name stands for in a model reference: that of its best trial."""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass

from framework.contracts import ModelFiles
from framework.core.errors import ConfigError
from framework.models import search
from framework.runs import study_status
from framework.runs.study import Study, monitor_of, ranked
from framework.storage import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NamedStudy:
    """A study as a reference names it."""

    study: Study
    suffix: str = ""
    """`@<step>` if the reference is to a checkpoint."""

    @classmethod
    def among(cls, locations: Iterable[Store]) -> "NamedStudy | None":
        """The first study that one of these URLs names."""
        for location in locations:
            if study_status.holds_study(location):
                return cls(Study(location))
            found = re.fullmatch(r"(.+)(@\d+)", location.name)
            if found and study_status.holds_study(location.parent / found[1]):
                return cls(Study(location.parent / found[1]), found[2])
        return None

    def winning_model(self, key: str) -> tuple[ModelFiles, Store]:
        """The winner's model, and the URL that names it directly. `key` is the setting that holds the reference."""
        url = self.study.folder.url
        winner = self.study.winner()
        if winner is None:
            raise ConfigError(f"{key}: the study {url} has no winner yet. Run its command again{self._other_way()}.")
        if not study_status.is_finished(self.study, winner):
            log.warning(
                "The study %s is unfinished, so this is %s, the best of its first %d trials.",
                url,
                winner.run,
                winner.trials,
            )
        location = self.study.folder.parent / f"{winner.run}{self.suffix}"
        files = search.model_at(location)
        if files is None:
            raise ConfigError(
                f"{key}: the study {url} was won by {winner.run}, but no model is at {location.url}. "
                "Keep that run beside the study's folder."
            )
        return files, location

    def _other_way(self) -> str:
        """The end of the advice for a study without a winner."""
        trials = ranked(self.study.trials(), monitor_of(study_status.identity_of(self.study)))
        if not trials or trials[0].state != "complete":
            return ""
        best = trials[0]
        if best.folds:  # such a trial gets a run of its own only by winning
            return f". The best so far is trial {best.number}"
        return f", or name its best trial so far: {(self.study.folder.parent / best.run).url}"
