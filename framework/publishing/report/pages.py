"""Fills the templates from what is stored."""

import json
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from framework.core import records
from framework.core.errors import ConfigError, DamageError, suggest
from framework.models.versions.registered_model import RegisteredModel
from framework.publishing import metric_groups
from framework.publishing.report.charts import chart
from framework.publishing.report.rendering import render
from framework.publishing.report.samples import sample_grids
from framework.runs import layout, status
from framework.runs.ledger import Ledger
from framework.storage import Store

_MOST_CURVES = 8
History = Sequence[Mapping[str, Any]]


def run_page(
    run: Mapping[str, Any],
    ledger: Ledger,
    settings: Mapping[str, Any],
    history: History,
    insights: Mapping[str, Any],
    samples: Mapping[int, str],
) -> str:
    """The page about one run. `run` is as `status.describe` gives it, and `samples` as `sample_grids` does."""
    names = dict.fromkeys(name for row in history for name in row)
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(name.partition("/")[2] or name, []).append(name)
    curves = {title: chart({name: _points(history, name) for name in group}) for title, group in groups.items()}
    monitor = status.monitor(settings)
    best = run["best_step"]
    if monitor and not best and monitor.metric in names:
        best = max(_points(history, monitor.metric), key=lambda point: monitor.score(point[1]))[0]
    values = {"curves": curves, "best_step": best, "insights": insights, "settings": dict(_flat(settings))}
    return render("run.html", run=run, facts=ledger.facts, resumes=ledger.resumes, samples=samples, **values)


def stored_run_page(root: Store, name: str) -> str:
    """The page about a run, from its stored files alone."""
    run = status.existing(root, name)
    folder = root / name
    insights = {}
    with suppress(DamageError):
        insights = records.decode(folder.get(layout.INSIGHTS) or b"", (folder / layout.INSIGHTS).url)
    current = insights if insights.get("step") == run["step"] else {}
    history = status.history(folder, run["step"])
    samples = sample_grids(folder / layout.OUTPUT)
    return run_page(run, Ledger.latest(folder), status.settings(folder), history, current, samples)


def sweep_page(root: Store, metric: str | None, mode: str | None) -> str:
    """The page that ranks all runs by the given metric, or else by the one that most runs monitor."""
    runs = status.summarise_all(root)
    with ThreadPoolExecutor(16) as pool:
        settings = list(pool.map(lambda run: status.settings(root / run["name"]), runs))
    monitors = [each for each in map(status.monitor, settings) if each and metric in (None, each.metric)]
    monitor = max(monitors, key=monitors.count, default=None)
    if monitor and not metric:
        metric = monitor.metric
    if metric and mode:
        monitor = status.monitor({"monitor": {"metric": metric, "mode": mode}})
    reported = sorted({name for run in runs for name in run["metrics"]})
    if metric and reported and metric not in reported:
        raise ConfigError(f"monitor.metric: no run reports '{metric}'. {suggest(metric, reported)}")
    flat = [dict(_flat({name: each.get(name) for name in ("trainer", "data")})) for each in settings]
    varied = [
        key for key in dict.fromkeys(k for each in flat for k in each) if len({each.get(key) for each in flat}) > 1
    ]
    runs = [run | {"settings": own} for run, own in zip(runs, flat, strict=True)]
    curves = None
    if monitor:
        runs.sort(key=lambda run: -monitor.score(run["metrics"].get(monitor.metric)))
        histories = {run["name"]: status.history(root / run["name"], run["step"]) for run in runs[:_MOST_CURVES]}
        curves = chart({name: _points(history, monitor.metric) for name, history in histories.items()})
    return render("sweep.html", url=root.url, runs=runs, monitor=monitor, varied=varied[:8], curves=curves)


def model_page(registered: RegisteredModel) -> str:
    """The page about a registered model and its versions."""
    model = registered.describe()
    brief = (metric_groups.in_brief(version["metrics"]) for version in model["versions"])
    names = dict.fromkeys(name for metrics in brief for name in metrics if "train/" not in name)
    tested = dict.fromkeys(name for version in model["versions"] for name in metric_groups.of_test(version["metrics"]))
    curves = {
        name: chart({name: [(v["version"], v["metrics"].get(name)) for v in model["versions"]]}) for name in names
    }
    return render("model.html", model=model, curves=curves, tested=list(tested))


def _points(history: History, name: str) -> list[tuple[float, float | None]]:
    return [(step, row.get(name)) for step, row in enumerate(history, 1)]


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{name}.")
        elif value is not None and value != []:
            yield f"{prefix}{name}", value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
