"""What `task=status` adds to a run's or a study's summary, and the order in which it lists runs."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Literal

from framework.contracts import Monitor
from framework.contracts.facts import Facts
from framework.contracts.monitor import known_mode
from framework.core.errors import ConfigError, suggest
from framework.runs import activity, provenance, status
from framework.runs.ledger import Ledger
from framework.storage import Store


def about_run(run: Store) -> dict[str, Any]:
    """Whether a run is alive, who started it and how, and its tags."""
    return {**activity.of_run(run).summary(), "environment": provenance.of_training(run), "tags": provenance.tags(run)}


def about_study(root: Store, study: dict[str, Any]) -> dict[str, Any]:
    """Whether a study is alive."""
    runs = (root / name for name in activity.runs_of_study(study["name"], root.folders()))
    with suppress(ConfigError):  # a trial of a later release
        return activity.of_study(root / study["name"], runs).summary()
    return activity.Activity().summary()


def best_first(
    root: Store, runs: Sequence[dict[str, Any]], metric: str, mode: Literal["min", "max"] | None
) -> list[dict[str, Any]]:
    """The runs by a metric, with those that lack it last. Without `mode`, its direction must be known."""
    if not runs:
        return []
    reporting = [run["name"] for run in runs if metric in run["metrics"]]
    if not reporting:
        reported = sorted({name for run in runs for name in run["metrics"]})
        raise ConfigError(f"task.sort: no listed run reports '{metric}'. {suggest(metric, reported)}")
    monitor = Monitor(metric, mode or _direction(metric, (root / name for name in reporting)))
    return sorted(runs, key=lambda run: -monitor.score(run["metrics"].get(metric)))


def _direction(metric: str, runs: Iterable[Store]) -> Literal["min", "max"]:
    """The direction that the runs declare for a metric, or else that of the well-known metric of its name."""
    declared = set(filter(None, (_declared(metric, run) for run in runs)))
    if len(declared) == 1:
        return declared.pop()
    if not declared and (mode := known_mode(metric)):
        return mode
    raise ConfigError(f"task.sort: it is not known whether a higher '{metric}' is better. Add monitor.mode=min or max.")


def _declared(metric: str, run: Store) -> Literal["min", "max"] | None:
    monitor = status.monitor(status.settings(run))
    if monitor and monitor.metric == metric:
        return monitor.mode
    components = Facts.of(Ledger.latest(run).facts).metric_components or {}
    mode: Literal["min", "max"] | None = components.get(metric.partition("/")[2], {}).get("mode")
    return mode
