"""Runs a study's trials, batch by batch.

Each proposal and each pruning decision follows from the stored trials of earlier batches alone. So it does not matter
where a study was stopped, which launcher runs a batch, or which of its trials ends first.
"""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from framework.core import logs
from framework.core.errors import ConfigError, DamageError, FrameworkError, Interrupted, exit_code, gravest
from framework.runs.identity import OtherIdentityError
from framework.runs.study import Trial, ranked
from framework.tasks.execution import Outcome
from framework.tasks.launching.launcher import LostJobError
from framework.tasks.launching.parts import Parts
from framework.tasks.launching.worker import SettingsChangedError
from framework.tasks.tuning.basis import Basis
from framework.tasks.tuning.pruning import Bar
from framework.tasks.tuning.trial import InputChangedError, TrialWork

log = logging.getLogger(__name__)

_SCORING = [
    f"data.{name}"
    for name in ("label", "weight", "valid", "valid_fraction", "split", "split_by", "time", "seed", "folds", "fold")
]
_NOT_THE_TRIALS_FAULT = (
    Interrupted,
    DamageError,
    InputChangedError,
    LostJobError,
    OtherIdentityError,
    SettingsChangedError,
)


class Search:
    """Brings a study to `total` trials. Raises ConfigError if it has more already.

    `check_basis` raises ConfigError if the study's input or settings are no longer those that it began with.
    """

    def __init__(self, basis: Basis, total: int, parts: Parts, check_basis: Callable[[], object]) -> None:
        self._basis = basis
        self._total = total
        self._parts = parts
        self._check_basis = check_basis
        self._ended = {trial.number: trial for trial in basis.study.trials()}
        if (done := max(self._ended, default=-1) + 1) > total:
            raise ConfigError(
                f"The study '{basis.study.name}' has done {done} trials, and task.trials now asks for {total}. "
                "Raise it again, or choose another run.name."
            )

    @property
    def trials(self) -> list[Trial]:
        """The trials that have ended, in the order of their numbers."""
        return [self._ended[number] for number in sorted(self._ended)]

    @property
    def has_work(self) -> bool:
        return len(self._ended) < self._total or self._has_only_failures()

    def run(self) -> None:
        if self._has_only_failures():
            log.info("Every trial so far has failed, perhaps for a cause outside the study. They are tried again.")
            self._basis.study.forget(self._ended)
            self._ended.clear()
        self._announce()
        size = self._basis.design.batch
        try:
            for first in range(0, self._total, size):
                numbers = range(first, min(first + size, self._total))
                if any(number not in self._ended for number in numbers):
                    self._run_batch(numbers)
        except (FrameworkError, Interrupted) as error:
            error.output = None  # it is a trial's, and not the study's
            log.info("The study has stopped with %d of %d trials done.", len(self._ended), self._total)
            raise

    def _has_only_failures(self) -> bool:
        return len(self._ended) == self._total and all(trial.state == "failed" for trial in self._ended.values())

    def _announce(self) -> None:
        basis = self._basis
        if self._ended:
            log.info("Resuming %s, with %d of %d trials done.", basis.study.folder.url, len(self._ended), self._total)
        else:
            log.info("Starting the study %s, with %d trials.", basis.study.folder.url, self._total)
        log.info("Searching %s", "  ".join(f"{key}={each.expression}" for key, each in basis.space.items()))
        if (size := math.prod(each.size for each in basis.space.values())) < self._total:
            log.warning("The space has only %d points, so trials repeat. -m without task=tune tries each once.", size)
        has_own_valid = "data.valid" in basis.identity.values
        scoring = {*_SCORING, *([] if has_own_valid else ["data.train"])}
        if keys := ", ".join(sorted(basis.survey.varied & scoring)):
            log.warning("Trials differ in %s, and so in what they are scored on. Their values may not compare.", keys)
        if self._parts.is_parallel and basis.design.batch == 1:
            log.warning("task.batch is 1, so the launcher gets one trial at a time. Raise it to run several at once.")

    def _run_batch(self, numbers: range) -> None:
        """Run and record those of a batch's trials that have not ended."""
        basis = self._basis
        earlier = [self._ended[number] for number in range(numbers.start)]
        bar = Bar(basis.monitor) if basis.design.pruner == "none" else Bar.set_by(earlier, basis.monitor)
        works = [
            TrialWork(number, basis.study.run_of(number), params, bar, basis.design.folds, basis.survey.inputs)
            for number, params in zip(numbers, self._proposals(numbers, earlier), strict=True)
            if number not in self._ended
        ]
        stops: list[BaseException] = []
        outcomes = self._parts.run([({**work.params, **basis.pinned}, work) for work in works])
        for work, outcome in zip(works, outcomes, strict=True):
            if not any(map(_stops_the_study, outcome.errors)):
                self._record(self._failed(work, outcome) if outcome.errors else outcome.result)
                continue
            stops += outcome.errors
            if not self._parts.is_parallel:  # otherwise the others have ended too, and are worth recording
                break
        if stops:
            raise gravest(stops)

    def _proposals(self, numbers: range, earlier: Sequence[Trial]) -> list[Mapping[str, Any]]:
        """The parameters of a batch's trials. They are stored first, so that another Optuna changes none of them."""
        from framework.tasks.tuning.sampling import propose

        basis = self._basis
        proposals: list[Mapping[str, Any]] = []
        for number in numbers:
            params = propose(basis.space, basis.monitor, basis.design.seed, earlier, proposals)
            proposals.append(basis.study.propose(number, params))
        return proposals

    def _failed(self, work: TrialWork, outcome: Outcome) -> Trial:
        """A failed trial's record. Raises ConfigError if the fault is the study's, as when its input is gone."""
        with logs.silenced():
            self._check_basis()
        error = gravest(outcome.errors)
        if not isinstance(error, FrameworkError):
            logs.report(error)  # for its traceback
        reason = str(gravest(outcome.without_secrets().errors))
        return work.failed(reason, (outcome.result or {}).get("step", 0))

    def _record(self, ended: Trial) -> None:
        trial = self._ended[ended.number] = self._basis.study.record(ended)
        if trial.state == "failed":
            log.warning("Trial %d has failed, and the study goes on. %s", trial.number, trial.error)
            return
        monitor = self._basis.monitor
        best = ranked(self._ended.values(), monitor)[0]
        log.info("Trial %d is %s, with %s %.5g.", trial.number, trial.state, monitor.metric, trial.value)
        log.info("The best so far is trial %d, with %.5g.", best.number, best.value)


def _stops_the_study(error: BaseException) -> bool:
    """Whether an error says nothing about a trial's parameters, so that the rerun must try the trial again."""
    return isinstance(error, _NOT_THE_TRIALS_FAULT) or exit_code(error) in (3, 4)
