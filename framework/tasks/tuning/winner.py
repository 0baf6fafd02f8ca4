"""What only a study's best trial gets: its name in the study, its report, the gate and the publishers."""

from dataclasses import replace
from typing import Any

from framework.config.job import build_job
from framework.config.limits import MOST_JOBS
from framework.contracts import Hook, Job, Run, Stage
from framework.core import logs
from framework.core.errors import FrameworkError
from framework.hooks.publish import Publish
from framework.hooks.report import Report
from framework.runs import layout
from framework.runs.study import REPORT, Trial, Winner
from framework.tasks.execution import Caller, execute
from framework.tasks.launching.parts import Parts
from framework.tasks.tuning.basis import Basis
from framework.tasks.tuning.pruning import Bar
from framework.tasks.tuning.trial import TrialWork, training_settings
from framework.training import plan


class _OwedAReport(Hook):
    """Reopens a finished trial for the hooks that trials go without."""

    def has_work(self, run: Run) -> bool:
        return run.folder.size(layout.REPORT) is None


def delivering_hooks(job: Job) -> list[str]:
    """The names of the hooks that send a model elsewhere, apart from the one that serves the publishers."""
    return [name for name, hook in job.hooks.items() if hook.stage is Stage.PUBLISH and not isinstance(hook, Publish)]


def check_publishing(basis: Basis, parts: Parts) -> None:
    """Have the publishers check their settings now, and not after hours of trials. Nothing is written."""
    unused_name = basis.study.run_of(MOST_JOBS)
    job = build_job(training_settings(parts.compose({**basis.survey.example, **basis.pinned}).config, unused_name))
    # A cross-validation's winner also needs the usual split.
    if job.publishers or delivering_hooks(job) or basis.design.folds:
        with logs.silenced(), plan(job):
            pass


def declare(basis: Basis, best: Trial, trials: int, parts: Parts) -> None:
    """Store the winner of so many trials and the study's report, unless they are there."""
    study = basis.study
    if best.state != "complete":
        raise FrameworkError(f"No trial is complete, so there is no winner. Trial {best.number}: {best.error}")
    winner = Winner(best.number, best.run, trials)
    if study.winner() != winner:
        if basis.design.folds:
            _train_on_usual_split(basis, best, parts)
        study.folder.delete([REPORT])  # so that a kill cannot leave an earlier one beside the new winner
        study.declare(winner)
    if study.folder.size(REPORT) is None:
        from framework.publishing.report.study import study_page

        study.folder.put(REPORT, study_page(study).encode(errors="replace"))


def finish(basis: Basis, best: Trial, parts: Parts, result: dict[str, Any]) -> None:
    """Bring the winner's run to the end that `task=train` would have given it. What went out joins `result`."""
    job = build_job(training_settings(parts.compose({**best.params, **basis.pinned}).config, best.run))
    if any(isinstance(hook, Report) for hook in job.hooks.values()):
        job = replace(job, hooks={**job.hooks, "the study's winner": _OwedAReport()})
    outcome = execute(job, Caller.TASK)
    summary = outcome.result or {}
    result |= {key: summary[key] for key in ("published", "delivered") if key in summary}
    outcome.unwrap()


def _train_on_usual_split(basis: Basis, best: Trial, parts: Parts) -> None:
    """Train the winner of a cross-validation once more, since a fold's model only serves to estimate a score."""
    work = TrialWork(
        best.number, best.run, best.params, Bar(basis.monitor), None, basis.survey.inputs, is_compared=False
    )
    for outcome in parts.run([({**best.params, **basis.pinned}, work)]):
        outcome.unwrap()
