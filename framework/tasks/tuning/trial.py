"""One trial: an ordinary run with the trial's parameters, or one for each fold. It may run in another process."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from framework.config.command import Composed
from framework.config.job import RunnableJob, build_job
from framework.contracts import Job, Monitor, Stage, Task
from framework.core.errors import ConfigError, FrameworkError
from framework.core.secrets import public_url
from framework.hooks.history import History
from framework.runs import status
from framework.runs.study import Trial
from framework.tasks.cross_validation import fold_settings
from framework.tasks.execution import Caller, Outcome, execute
from framework.tasks.tuning.pruning import Bar, Pruner, curve_of
from framework.training import plan, train

log = logging.getLogger(__name__)

_FOR_THE_WINNER = ("report", "diagnosis", "sagemaker", "sedna")
"""The types of hook that present or hand on a finished model, besides those of the stage that publishes."""


class InputChangedError(ConfigError):
    """The input is no longer what the study's other trials were scored on."""


@dataclass(frozen=True)
class TrialWork:
    """A trial to run. Called with its settings, it gives an outcome whose result is the `Trial`."""

    number: int
    run: str
    params: Mapping[str, Any]
    bar: Bar
    folds: int | None
    inputs: Mapping[str, str]
    """The hash that the input's files must have, by `input_key`."""
    is_compared: bool = True
    """False for the last training of a cross-validation's winner, which needs no validation rows."""

    def __call__(self, composed: Composed) -> Outcome:
        log.info("Trial %d: %s", self.number, " ".join(f"{key}={value}" for key, value in self.params.items()))
        settings = training_settings(composed.config, self.run)
        runs = (
            [fold_settings(settings, fold + 1, self.folds) for fold in range(self.folds)] if self.folds else [settings]
        )
        scored: list[_Scored] = []
        for run in runs:
            # Every trial's first fold has the same rows, so that is where trials are compared.
            bar = Bar(self.bar.monitor) if scored else self.bar
            outcome = execute(_as_trial(build_job(run), replace(self, bar=bar)), Caller.TASK)
            if outcome.errors:
                return outcome
            scored.append(outcome.result)
            if outcome.result.is_pruned:
                break
        return replace(outcome, result=self._ended(scored))

    def failed(self, reason: str, steps: int = 0) -> Trial:
        return Trial(self.number, self.run, self.params, None, steps, "failed", error=reason)

    def _ended(self, scored: list["_Scored"]) -> Trial:
        steps = sum(run.steps for run in scored)
        values = [run.value for run in scored if run.value is not None]
        if len(values) < len(scored):
            return self.failed(f"{self.bar.monitor.metric} has no finite value.", steps)
        return Trial(
            self.number,
            self.run,
            self.params,
            fmean(values),
            steps,
            "pruned" if scored[0].is_pruned else "complete",
            folds=[run.name for run in scored] if self.folds else [],
            curve=scored[0].curve,
        )


def training_settings(config: Mapping[str, Any], name: str | None) -> dict[str, Any]:
    """A study's settings as those of one ordinary run."""
    return {**config, "task": {"type": "train"}, "run": {**(config.get("run") or {}), "name": name}}


def input_key(job: Job) -> str:
    """Where a job's input lies."""
    return repr([url and public_url(url) for url in (job.data.train, job.data.valid, job.data.test)])


@dataclass(frozen=True)
class _Scored:
    """A finished run of a trial."""

    name: str
    value: float | None
    steps: int
    is_pruned: bool
    curve: list[list[float]]


class _TrialTask(Task):
    """Trains a trial's run, and reads its figures from what is stored, so that a rerun finds the same."""

    def __init__(self, work: TrialWork) -> None:
        self._bar = work.bar
        self._inputs = work.inputs
        self._is_compared = work.is_compared

    def run(self, job: Job) -> _Scored:
        monitor = self._bar.monitor
        with plan(job) as planned:
            self._check(job, planned.run.monitor, planned.preparation.input_hash)
            summary = train(planned)
        run = planned.run
        history = run.history or status.history(run.folder, summary["step"])
        is_pruned = summary["step"] < run.plan.total_steps and self._bar.prunes(history)
        value = summary["metrics"].get(monitor.metric)
        return _Scored(run.name, value, summary["step"], is_pruned, curve_of(history, monitor))

    def _check(self, job: Job, monitor: Monitor | None, input_hash: str | None) -> None:
        if input_hash and self._inputs.get(input_key(job), input_hash) != input_hash:
            raise InputChangedError(
                "The input has changed while the study was running, and its trials must share one. "
                "Put it back and run the same command again, or choose another run.name."
            )
        if self._is_compared and monitor != self._bar.monitor:
            raise FrameworkError(
                f"The study compares {self._bar.monitor.metric}, but this trial's best is judged by "
                f"{monitor.metric if monitor else 'no metric'}. Set monitor.metric to one that all trials report."
            )


def _as_trial(job: RunnableJob, work: TrialWork) -> RunnableJob:
    """The job without what only the winner gets, and with the pruner."""
    settings = job.config.get("hooks") or {}
    kept = {
        name: hook
        for name, hook in job.hooks.items()
        if hook.stage is not Stage.PUBLISH and settings[name]["type"] not in _FOR_THE_WINNER
    }
    config = {**job.config, "publishing": {}, "hooks": {name: settings[name] for name in kept}}
    kept["the study's pruner"] = Pruner(work.bar)
    if not any(isinstance(hook, History) for hook in kept.values()):
        kept["the study's history"] = History()  # a trial that is found finished is judged by it
    return replace(job, config=config, task=_TrialTask(work), hooks=kept, publishers={})
