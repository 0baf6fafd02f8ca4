"""How good each of a sweep's jobs is, and the table that ranks them."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from framework.config.job import RunnableJob
from framework.runs import comparison, status
from framework.tasks.execution import Outcome, Score
from framework.tasks.terminal import print_table

Ended = tuple[Mapping[str, Any], Outcome]
"""A job's swept values, and its outcome."""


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
    run = job.storage.root / first_run
    monitor = status.monitor(status.settings(run))
    if not monitor:
        return None
    rows = comparison.rows_behind(run, monitor.metric)
    # A mean over folds is not the first fold's figure.
    return Score(name, monitor, metrics.get(monitor.metric), frozenset(f"{task} {each}" for each in rows))


def print_ranking(jobs: Sequence[Ended]) -> None:
    """Print the jobs from the best down, in a table for each metric and set of rows, and then those without a rank."""
    if not any(outcome.score for _, outcome in jobs):
        return
    groups, rest = comparison.in_groups(jobs, _measures)
    keys = list(dict.fromkeys(key for params, _ in jobs for key in params))
    if len(groups) == 1 and not any(outcome.score for _, outcome in rest):  # failed jobs need no table of their own
        groups, rest = [groups[0] + rest], []
    for group in groups:
        _print_group(group, keys)
    if rest:
        rows = []
        for job in rest:
            score = job[1].score
            rows.append([score and score.monitor.metric, score and score.value, *_cells(job, keys)])
        title = f"\nNot ranked, since no other job is known to have the same metric on the same rows: {len(rest)}"
        print_table(title, ["metric", "value", *keys, "run"], rows)


def _measures(job: Ended) -> list[Hashable]:
    """What the jobs of one ranking share."""
    score = job[1].score
    return [(score.monitor, rows) for rows in score.rows] if score else []


def _print_group(jobs: Sequence[Ended], keys: Sequence[str]) -> None:
    monitor = next(outcome.score.monitor for _, outcome in jobs if outcome.score)

    def value_of(job: Ended) -> float | None:
        return job[1].score.value if job[1].score else None

    rows = []
    for rank, job in enumerate(sorted(jobs, key=lambda job: -monitor.score(value_of(job))), 1):
        rows.append([None if value_of(job) is None else rank, value_of(job), *_cells(job, keys)])
    order = "highest" if monitor.mode == "max" else "lowest"
    print_table(f"\n{len(jobs)} jobs, {order} {monitor.metric} first", ["rank", monitor.metric, *keys, "run"], rows)


def _cells(job: Ended, keys: Sequence[str]) -> list[str | None]:
    """A job's swept values, and its run."""
    params, outcome = job
    run = outcome.score.run if outcome.score else f"exit code {outcome.exit_code}" if outcome.errors else None
    return [*(str(params.get(key, "-")) for key in keys), run]
