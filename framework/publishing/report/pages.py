"""Fills the templates from what is stored."""

import json
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from framework.contracts import Monitor
from framework.core import records
from framework.core.errors import ConfigError, DamageError, suggest
from framework.models.versions.registered_model import RegisteredModel
from framework.publishing import metric_groups
from framework.publishing.report.charts import chart
from framework.publishing.report.rendering import render
from framework.publishing.report.samples import sample_grids
from framework.runs import comparison, layout, provenance, status
from framework.runs.claim import attempt_numbers
from framework.runs.ledger import Ledger
from framework.storage import Store

_MOST_ATTEMPTS = 20
_MOST_CHARTS = 10
_MOST_CURVES = 8
_MOST_SETTINGS = 8
_NAME_THE_DATA = ("data.train", "data.valid", "data.label", "data.fold")
History = Sequence[Mapping[str, Any]]


def run_page(
    run: Mapping[str, Any],
    ledger: Ledger,
    settings: Mapping[str, Any],
    history: History,
    insights: Mapping[str, Any],
    samples: Mapping[int, str],
    attempts: Sequence[Mapping[str, Any]],
) -> str:
    """The page about one run.

    `run` is as `status.describe` gives it, `samples` as `sample_grids` does, and `attempts` as `recent_attempts` does.
    """
    names = dict.fromkeys(name for row in history for name in row)
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(name.partition("/")[2] or name, []).append(name)
    curves = {title: chart({name: _points(history, name) for name in group}) for title, group in groups.items()}
    monitor = status.monitor(settings)
    best = run["best_step"]
    if monitor and not best and monitor.metric in names:
        best = max(_points(history, monitor.metric), key=lambda point: monitor.score(point[1]))[0]
    values: dict[str, Any] = {"curves": curves, "best_step": best, "insights": insights}
    values["settings"] = dict(_flat(settings))
    values |= {"attempts": attempts, "tags": provenance.tags_in(settings)}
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
    attempts = recent_attempts(folder)
    return run_page(run, Ledger.latest(folder), status.settings(folder), history, current, samples, attempts)


def recent_attempts(run: Store) -> list[dict[str, Any]]:
    """The records of a run's last attempts, newest first."""
    return [provenance.of_attempt(run, number) for number in reversed(attempt_numbers(run)[-_MOST_ATTEMPTS:])]


def sweep_page(root: Store, metric: str | None, mode: str | None) -> str:
    """The page about all runs. Those that share their rows and a metric are ranked, by the given one or their own."""
    summaries = status.summarise_all(root)
    reported = sorted({name for run in summaries for name in run["metrics"]})
    if metric and reported and metric not in reported:
        raise ConfigError(f"monitor.metric: no run reports '{metric}'. {suggest(metric, reported)}")
    with ThreadPoolExecutor(16) as pool:
        settings = list(pool.map(lambda run: status.settings(root / run["name"]), summaries))
        monitors = list(map(status.monitor, settings))
        if metric:
            stated = status.monitor({"monitor": {"metric": metric, "mode": mode}})
            stored = (each for each in monitors if each and each.metric == metric)
            monitors = [stated or next(stored, None)] * len(summaries)
        runs = list(pool.map(partial(_listed, root), summaries, settings, monitors))
    groups, rest = comparison.in_groups(runs, lambda run: run["measures"])
    rankings = [_ranking(root, group, has_curves=number < _MOST_CHARTS) for number, group in enumerate(groups)]
    rest.sort(key=lambda run: run["name"])
    return render("sweep.html", url=root.url, count=len(runs), rankings=rankings, rest=rest, rest_varied=_varied(rest))


def _listed(
    root: Store, summary: Mapping[str, Any], settings: Mapping[str, Any], monitor: Monitor | None
) -> dict[str, Any]:
    """A run as that page lists it. Its `measures` are the monitor with the rows behind it, if it can be ranked."""
    rows: frozenset[str] = frozenset()
    if monitor and summary["metrics"].get(monitor.metric) is not None:
        rows = comparison.rows_behind(root / summary["name"], monitor.metric)
    return {
        **summary,
        "settings": dict(_flat({name: settings.get(name) for name in ("trainer", "data")})),
        "tags": provenance.tags_in(settings),
        "monitor": monitor,
        "measures": [(monitor, each) for each in rows],
    }


def _ranking(root: Store, runs: Sequence[Mapping[str, Any]], has_curves: bool) -> dict[str, Any]:
    """One group of runs, from the best down."""
    monitor = runs[0]["monitor"]
    runs = sorted(runs, key=lambda run: -monitor.score(run["metrics"][monitor.metric]))
    drawn = runs[:_MOST_CURVES] if has_curves else []
    lines = {run["name"]: _points(status.history(root / run["name"], run["step"]), monitor.metric) for run in drawn}
    first = runs[0]["settings"]
    shared = [key for key in _NAME_THE_DATA if all(run["settings"].get(key) == first.get(key) for run in runs)]
    data = {key: first[key] for key in shared if key in first}
    return {"monitor": monitor, "runs": runs, "curves": lines and chart(lines), "data": data, "varied": _varied(runs)}


def _varied(runs: Sequence[Mapping[str, Any]]) -> list[str]:
    """The first few settings in which these runs differ."""
    keys = dict.fromkeys(key for run in runs for key in run["settings"])
    return [key for key in keys if len({run["settings"].get(key) for run in runs}) > 1][:_MOST_SETTINGS]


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
