"""How good each of a sweep's jobs is, and the table that ranks them."""

from collections.abc import Mapping, Sequence
from typing import Any

from framework.config.job import RunnableJob
from framework.runs import status
from framework.tasks.execution import Outcome, Score
from framework.tasks.terminal import print_table


def score_of(job: RunnableJob, result: Any) -> Score | None:
    """The monitored metric in a job's result. None unless the job has trained, and has a monitor."""
    task = job.config["task"]["type"]
    if task == "train" and result:
        name = first_run = result["name"]
        metrics = result["metrics"]
    elif task == "cv":
        first_run = result["folds"][0]["run"]
        name = f"{first_run} and {len(result['folds']) - 1} more"
        metrics = result["mean"]
    else:
        return None
    monitor = status.monitor(status.settings(job.storage.root / first_run))
    return Score(name, monitor, metrics.get(monitor.metric)) if monitor else None


def print_ranking(jobs: Sequence[tuple[Mapping[str, Any], Outcome]]) -> None:
    """Print the jobs, each given as its swept values and its outcome, from the best down.

    They are ranked by the metric that most of them monitor. A job with another one is listed without a rank.
    """
    monitors = [outcome.score.monitor for _, outcome in jobs if outcome.score]
    if not monitors:
        return
    monitor = max(monitors, key=monitors.count)

    def value_of(outcome: Outcome) -> float | None:
        return outcome.score.value if outcome.score and outcome.score.monitor == monitor else None

    keys = list(dict.fromkeys(key for params, _ in jobs for key in params))
    rows = []
    for rank, (params, outcome) in enumerate(sorted(jobs, key=lambda job: -monitor.score(value_of(job[1]))), 1):
        value = value_of(outcome)
        run = outcome.score.run if outcome.score else f"exit code {outcome.exit_code}" if outcome.errors else None
        rows.append([None if value is None else rank, value, *(str(params.get(key, "-")) for key in keys), run])
    order = "highest" if monitor.mode == "max" else "lowest"
    print_table(f"\n{len(jobs)} jobs, {order} {monitor.metric} first", ["rank", monitor.metric, *keys, "run"], rows)
