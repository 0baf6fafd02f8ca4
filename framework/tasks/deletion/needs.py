"""Finds what still needs a run or a study: a version, a cycle, a study, or a run that starts from it."""

import re
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from typing import Any

from framework.core.errors import ConfigError, DamageError
from framework.models.reference import HUB_SCHEME
from framework.models.versions.registered_model import FOLDER, SCHEME, RegisteredModel
from framework.models.versions.series import Series
from framework.runs import activity, compat, status, study_status
from framework.runs.deletion_mark import is_marked
from framework.runs.ledger import Ledger
from framework.runs.study import TRIALS, Study
from framework.storage import Store
from framework.tasks.deletion.holdings import Kind

_AT_ONCE = 32
_STARTS_FROM = (("trainer", "base_model"), ("trainer", "model"), ("run", "from"))
"""The settings that can name a run, which each attempt then reads again."""


class Needs:
    """The ties among a storage's runs, studies and models. `kinds` says what each of its folders holds."""

    def __init__(self, root: Store, kinds: Mapping[str, Kind]) -> None:
        self._root = root
        self._kinds = kinds
        self.trials = {name: self._trials_of(name) for name, kind in kinds.items() if kind == "study"}
        """The runs of each study."""
        self._study_of = {run: study for study, runs in self.trials.items() for run in runs}

    def reason_to_keep(self, name: str, going: Collection[str]) -> str | None:
        """Why a run or a study must stay, if all of `going` are deleted with it. None if nothing needs it."""
        return next(self._reasons(name, going), None)

    def _is_finished(self, study: str) -> bool:
        """False also for a study whose winner cannot be read, since its command is then still to be run."""
        stored = Study(self._root / study)
        with suppress(DamageError):
            return study_status.is_finished(stored, stored.winner())
        return False

    def _reasons(self, name: str, going: Collection[str]) -> Iterator[str]:
        for run in self.trials.get(name, ()):
            if run not in going:
                yield f"its run {run} stays"
        if is_marked(self._root / name):  # it is of no use to anyone
            return
        if (study := self._study_of.get(name)) and study not in going and not is_marked(self._root / study):
            if not self._is_finished(study):
                yield f"it is a trial of the unfinished study {study}. Finish that, or delete the whole study"
            elif study_status.winning_run(Study(self._root / study)) == self._root / name:
                yield f"it is the winner of the study {study}. Delete the whole study"
        for run, key, reference in self._starting_points:
            if run != name and run not in going and re.search(rf"(^|/){re.escape(name)}(@\d+$|/|$)", reference):
                yield f"the unfinished run {run} names it as {key}. Finish that run, or delete it too"
        if self._kinds[name] == "run":
            yield from self._cycles_needing(name)
            yield from self._versions_needing(name)

    def _trials_of(self, study: str) -> list[str]:
        """A study's runs. One that merely has such a name, for a trial that was never proposed, is not among them."""
        stored = {entry.name.partition(".")[0] for entry in (self._root / study).files(TRIALS)}
        runs = activity.runs_of_study(study, (name for name, kind in self._kinds.items() if kind == "run"))
        return [run for run in runs if run.removeprefix(f"{study}-trial-").partition("-")[0] in stored]

    @cached_property
    def _starting_points(self) -> list[tuple[str, str, str]]:
        """Each run whose command is still to be run, with a setting that may name another run, and its value."""

        def of(name: str) -> list[tuple[str, str, str]]:
            run = self._root / name
            study = self._study_of.get(name)
            with suppress(ConfigError):  # a ledger of a later release, which may be an unfinished run's
                is_done = Ledger.latest(run).closed and not activity.of_run(run).alive
                if is_marked(run) or (is_done and (not study or self._is_finished(study))):
                    return []
            settings = status.settings(run)
            values = ((f"{section}.{key}", _setting(settings, section, key)) for section, key in _STARTS_FROM)
            return [(name, key, value) for key, value in values if isinstance(value, str) and _may_be_run(value)]

        with ThreadPoolExecutor(_AT_ONCE) as pool:
            found = pool.map(of, [name for name, kind in self._kinds.items() if kind == "run"])
            return [point for points in found for point in points]

    def _cycles_needing(self, name: str) -> Iterator[str]:
        """Cycles that have ended need only the registry. The one under way resumes its run."""
        if not (found := re.fullmatch(r".+-cycle-(\d+)-[0-9a-f]{8}", name)):
            return
        # A run stores its settings a moment after it begins. Until then it may be any model's.
        model = _setting(status.settings(self._root / name), "model", "name")
        for each in [str(model)] if model else self._root.folders(FOLDER):
            cycles = self._root / f"{FOLDER}/{each}/cycles"
            if int(found[1]) in set(Series(cycles).numbers()) - set(Series(cycles, ".done.json").numbers()):
                yield f"it trains the unfinished cycle {found[1]} of the model {each}. Run task=incremental to end that"

    def _versions_needing(self, name: str) -> Iterator[str]:
        """A version has its own copy of the model. Only one of format 1 takes its reading settings from its run."""
        run = self._root / name
        try:
            old = compat.OldRun.at(run)
        except DamageError:  # no version can take anything from it either
            return
        if not old or not compat.reads_tables(old.identity):
            return
        for model in self._root.folders(FOLDER):
            registered = RegisteredModel(self._root, model)
            for number, version in registered.versions().items():
                if version["run"] == name:
                    yield f"{registered.reference(number)} has format 1, and takes its reading settings from it"


def _setting(settings: Mapping[str, Any], section: str, key: str) -> Any:
    values = settings.get(section)
    return values.get(key) if isinstance(values, Mapping) else None


def _may_be_run(reference: str) -> bool:
    return not reference.startswith((SCHEME, HUB_SCHEME))
