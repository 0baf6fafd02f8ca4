"""`task=tune`: the story of a study, from top to bottom."""

import logging
from contextlib import ExitStack
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from framework.config.job import LaunchingTask, RunnableJob
from framework.config.limits import MOST_JOBS
from framework.contracts import Job, Monitor
from framework.contracts.settings import MOST_FOLDS
from framework.core import logs
from framework.core.errors import ConfigError, FrameworkError, Interrupted, require_extra
from framework.core.printable import escaped
from framework.runs import study_heartbeat
from framework.runs.study import Trial, ranked
from framework.tasks.launching.parts import parts_of
from framework.tasks.rankings import print_trials
from framework.tasks.tuning import winner
from framework.tasks.tuning.basis import Basis, Design, find_basis
from framework.tasks.tuning.reproduction import command_for
from framework.tasks.tuning.search import Search

log = logging.getLogger(__name__)


class Tune(LaunchingTask):
    """Searches for the settings with the best monitored metric. Each trial is an ordinary run."""

    searches = True

    def __init__(
        self,
        trials: Annotated[int, Field(ge=1, le=MOST_JOBS)] = 30,
        seed: NonNegativeInt = 0,
        batch: PositiveInt = 1,
        pruner: Literal["halving", "none"] | None = "halving",
        folds: Annotated[int, Field(ge=2, le=MOST_FOLDS)] | None = None,
        format: Literal["table", "json"] = "table",
    ) -> None:
        require_extra("task=tune", "tune", "optuna")
        self._trials = trials
        self._design = Design(seed, batch, pruner or "none", folds)
        self.format = format
        self._reproduction = ""

    def run(self, job: Job) -> dict[str, Any]:
        assert isinstance(job, RunnableJob)
        if not (job.command and job.trainer.leads):
            raise ConfigError("task=tune runs as a command of its own, in one process. Start it without torchrun.")
        if job.data.folds and self._design.folds:
            raise ConfigError("task.folds sets data.fold and data.folds for each run. Remove those two.")

        with parts_of(job) as parts, logs.without_repeats("framework.data"), ExitStack() as stack:
            # 1. Find the study, and refuse all that can be refused. Nothing is written before `establish`.
            find = partial(find_basis, job, parts, job.command.space, self._design)
            basis = find()
            search = Search(basis, self._trials, parts, check_basis=find)
            has_work = search.has_work
            if has_work:
                winner.check_publishing(basis, parts)
            basis.establish()

            # 2. Run the trials that have not ended.
            if has_work:
                stack.enter_context(study_heartbeat.beating(basis.study))
                search.run()
            else:
                log.info("The study %s is already finished, so there is nothing to train.", basis.study.name)

            # 3. Name the winner. Only now does a model meet the gate and the publishers.
            best = ranked(search.trials, basis.monitor)[0]
            result = _result(basis, search.trials, best)
            try:
                winner.declare(basis, best, self._trials, parts)
                self._reproduction = command_for(
                    job.command, {**best.params, **basis.pinned}, winner.delivering_hooks(job)
                )
                winner.finish(basis, best, parts, result)
            except (FrameworkError, Interrupted) as error:
                error.output = result
                raise
        if self.format == "json":
            log.info("This trains the winner's model again: %s", self._reproduction)
        return result

    def show(self, result: dict[str, Any]) -> None:
        trials = ranked((Trial(**each) for each in result["trials"]), Monitor(result["metric"], result["mode"]))
        print_trials(f"{result['name']}: {len(trials)} trials", [each.summary() for each in trials], result["metric"])
        if self._reproduction:
            print(f"\nThe winner is trial {result['best']['number']}. This trains its model again:")
            print(escaped(self._reproduction))


def _result(basis: Basis, trials: list[Trial], best: Trial) -> dict[str, Any]:
    return {
        "name": basis.study.name,
        "metric": basis.monitor.metric,
        "mode": basis.monitor.mode,
        "best": best.summary() if best.state == "complete" else None,
        "trials": [trial.summary() for trial in trials],
    }
