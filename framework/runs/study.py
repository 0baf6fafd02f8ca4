"""A study as it is stored: what it searches, each trial's parameters and result, and the winner.

A trial's two records are created once and never changed. So two processes that work on one study agree on every
trial, and a study needs no claim of its own.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import Any, Literal

from framework.contracts import Monitor
from framework.core import records
from framework.core.errors import DamageError, TakenOverError
from framework.runs.deletion_mark import is_marked
from framework.runs.identity import Identity
from framework.storage import Store

IDENTITY = "study.json"
"""All that shapes the study, apart from the number of trials. It is written once."""
TRIALS = "trials"
"""The folder with each trial's parameters, stored before it starts, and its result."""
WINNER = "best.json"
"""The best trial when the study last finished."""
REPORT = "report.html"

SPACE_PREFIX = "space."
"""Marks the keys of the search space among the values of a study's identity."""

_RECORDS_AT_ONCE = 32

State = Literal["complete", "pruned", "failed"]


@dataclass(frozen=True)
class Trial:
    """A trial that has ended."""

    number: int
    run: str
    """The name of its run. Under cross-validation, only a winner has a run of this name."""
    params: Mapping[str, Any]
    """Its value for each key of the search space."""
    value: float | None
    """The monitored metric of its model, or the mean over its folds. None if it failed."""
    steps: int
    state: State
    error: str | None = None
    """Why it failed."""
    folds: Sequence[str] = ()
    """The runs of its folds, under cross-validation."""
    curve: Sequence[Sequence[float]] = ()
    """Pairs of a number of validations and the best value among them, by which later trials are pruned."""

    def summary(self) -> dict[str, Any]:
        """The trial as `task.format=json` prints it."""
        always = {name: getattr(self, name) for name in ("number", "run", "params", "value", "steps", "state")}
        return always | {name: value for name in ("error", "folds") if (value := getattr(self, name))}


@dataclass(frozen=True)
class Winner:
    """The best trial of a finished study."""

    number: int
    run: str
    trials: int
    """How many trials it was chosen from."""


@dataclass(frozen=True)
class Study:
    """The records in a study's folder. Its trials' runs lie beside that folder."""

    folder: Store

    @property
    def name(self) -> str:
        return self.folder.name

    def exists(self) -> bool:
        return self.folder.size(IDENTITY) is not None

    def run_of(self, number: int) -> str:
        """The name of a trial's run."""
        return f"{self.name}-trial-{number}"

    def first_run(self) -> str | None:
        """The first run that has the name of one of this study's trials or folds, if there is one."""
        pattern = re.compile(rf"{re.escape(self.name)}-trial-\d+(-fold-\d+)?")
        parent = self.folder.parent
        return next((name for name in parent.folders() if pattern.fullmatch(name) and parent.files(name)), None)

    def identity(self) -> dict[str, Any] | None:
        """The stored identity's values, with secrets masked. None if there is no study here.

        Each key of the search space is among them as `space.<key>`, with its sweep expression.
        """
        return Identity.stored_in(self.folder, IDENTITY)

    def propose(self, number: int, params: Mapping[str, Any]) -> dict[str, Any]:
        """Store a trial's parameters unless it has some already, and return those that count."""
        return dict(self._create(_proposal(number), {"params": params})["params"])

    def proposed(self, number: int) -> dict[str, Any] | None:
        """A trial's stored parameters, if it has any."""
        record = self._read(_proposal(number))
        return record and dict(record["params"])

    def record(self, trial: Trial) -> Trial:
        """Store a trial's result unless it has one already, and return the one that counts."""
        return Trial(**self._create(_result(trial.number), asdict(trial)))

    def forget(self, numbers: Iterable[int]) -> None:
        """Delete these trials' results, so that they are tried again."""
        self.folder.delete(map(_result, numbers))

    def trials(self) -> list[Trial]:
        """The trials that have ended, in the order of their numbers."""
        with ThreadPoolExecutor(_RECORDS_AT_ONCE) as pool:
            return list(filter(None, pool.map(self.trial, self.numbers())))

    def numbers(self) -> list[int]:
        """The numbers of the trials that have ended, in order."""
        found = (re.fullmatch(r"(\d+)\.json", entry.name) for entry in self.folder.files(TRIALS))
        return sorted(int(match[1]) for match in found if match)

    def trial(self, number: int) -> Trial | None:
        """A trial, if it has ended."""
        record = self._read(_result(number))
        return Trial(**record) if record else None

    def winner(self) -> Winner | None:
        """None until the study has finished once."""
        record = self._read(WINNER)
        return Winner(**record) if record else None

    def declare(self, winner: Winner) -> None:
        self._check_not_deleted()
        self.folder.put(WINNER, records.encode_sealed(asdict(winner)))

    def _create(self, name: str, fields: Mapping[str, Any]) -> dict[str, Any]:
        self._check_not_deleted()
        return self._decode(name, self.folder.create(name, records.encode_sealed(fields)))

    def _check_not_deleted(self) -> None:
        """A study has no claim to lose, so a process that stalled between two trials learns of a deletion here."""
        if is_marked(self.folder) or not self.exists():
            raise TakenOverError(f"The study {self.folder.url} was deleted while this process worked on it.")

    def _read(self, name: str) -> dict[str, Any] | None:
        stored = self.folder.get(name)
        return None if stored is None else self._decode(name, stored)

    def _decode(self, name: str, stored: bytes) -> dict[str, Any]:
        try:
            return records.decode_sealed(stored, (self.folder / name).url)
        except DamageError as error:
            raise DamageError(f"{error}. Delete that file and run the study's own command again.") from error


def monitor_of(identity: Mapping[str, Any]) -> Monitor:
    """What a study optimises, from the values of its identity."""
    return Monitor(identity["monitor.metric"], identity["monitor.mode"])


def space_in(identity: Mapping[str, Any]) -> dict[str, str]:
    """A study's search space, as sweep expressions by key, from the values of its identity."""
    return {
        key.removeprefix(SPACE_PREFIX): str(value) for key, value in identity.items() if key.startswith(SPACE_PREFIX)
    }


def ranked(trials: Iterable[Trial], monitor: Monitor) -> list[Trial]:
    """The complete trials from the best down, then the pruned ones, then those that failed. A tie goes to the first."""
    states = ["complete", "pruned", "failed"]
    return sorted(trials, key=lambda trial: (states.index(trial.state), -monitor.score(trial.value), trial.number))


def _proposal(number: int) -> str:
    return f"{TRIALS}/{number}.params.json"


def _result(number: int) -> str:
    return f"{TRIALS}/{number}.json"
