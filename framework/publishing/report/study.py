"""The page about a study: its winner, the search over time, the parameters' effects and the ranked trials."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from framework.contracts import Monitor
from framework.publishing.report import effects, scales
from framework.publishing.report.parameters import short_names
from framework.publishing.report.rendering import render
from framework.publishing.report.scales import Spread, ValueScale
from framework.runs import study_status
from framework.runs.study import Study, Trial, monitor_of, ranked, space_in


@dataclass(frozen=True)
class _Frame:
    """The size of a chart, with room around it for the labels."""

    width: int
    height: int
    left: int = 68
    top: int = 10

    @property
    def right(self) -> int:
        return self.width - 16

    @property
    def bottom(self) -> int:
        return self.height - 44


_WIDE = _Frame(1080, 330)
_SMALL = _Frame(350, 260)


@dataclass(frozen=True)
class _Scatter:
    """A chart with a point for each trial."""

    frame: _Frame
    trials: Sequence[Trial]
    across: Spread
    up: ValueScale


@dataclass(frozen=True)
class _Effect:
    """How the trials' values depend on one parameter."""

    name: str
    scatter: _Scatter
    share: float | None


def study_page(study: Study) -> str:
    """The page about a study, from its records alone."""
    identity = study_status.identity_of(study)
    monitor = monitor_of(identity)
    winner = study.winner()
    trials = study.trials()
    ranking = ranked(trials, monitor)
    space = space_in(identity)
    names = short_names([*space, *(key for trial in trials for key in trial.params)])
    is_finished = study_status.is_finished(study, winner)
    declared = (trial for trial in trials if winner and is_finished and trial.number == winner.number)
    best = next(declared, None) or next((trial for trial in ranking if trial.state == "complete"), None)
    timeline = _timeline(trials, monitor) if trials else None
    return render(
        "study.html",
        name=study.name,
        url=study.folder.url,
        identity=identity,
        monitor=monitor,
        is_finished=is_finished,
        winner=winner,
        best=best,
        counts=Counter(trial.state for trial in trials),
        space=space,
        names=names,
        timeline=timeline,
        best_so_far=_best_so_far(timeline, monitor) if timeline else [],
        effects=_effects(trials, monitor, names, space),
        fewest_trials=effects.FEWEST_TRIALS,
        ranking=ranking,
    )


def _timeline(trials: Sequence[Trial], monitor: Monitor) -> _Scatter:
    across = scales.by_number(trials, _WIDE.left, _WIDE.right)
    return _Scatter(_WIDE, trials, across, ValueScale.of(trials, monitor, _WIDE.top, _WIDE.bottom))


def _best_so_far(timeline: _Scatter, monitor: Monitor) -> list[tuple[float, float | None]]:
    """The corners of the line that steps to each complete trial which beat all before it."""
    corners: list[tuple[float, float | None]] = []
    best = None
    for trial, x in zip(timeline.trials, timeline.across.positions, strict=True):
        if trial.state == "complete" and monitor.score(trial.value) > monitor.score(best):
            if corners:
                corners.append((x, timeline.up.at(best)))
            best = trial.value
            corners.append((x, timeline.up.at(best)))
    return [*corners, (timeline.across.positions[-1], timeline.up.at(best))] if corners else []


def _effects(trials: Sequence[Trial], monitor: Monitor, names: dict[str, str], space: dict[str, str]) -> list[_Effect]:
    """Each parameter's chart, with the one that matters most first."""
    up = ValueScale.of(trials, monitor, _SMALL.top, _SMALL.bottom)
    found = []
    for key, name in names.items():
        tried = [trial for trial in trials if key in trial.params]
        if tried and up.axis:
            settings = [trial.params[key] for trial in tried]
            across = scales.by_parameter(settings, space.get(key, ""), _SMALL.left, _SMALL.right)
            share = _share(tried, key, monitor, is_numeric=across.kind != "categories")
            found.append(_Effect(name, _Scatter(_SMALL, tried, across, up), share))
    return sorted(found, key=lambda effect: 1 if effect.share is None else -effect.share)


def _share(trials: Sequence[Trial], key: str, monitor: Monitor, is_numeric: bool) -> float | None:
    """How much a parameter explains. A pruned trial's value comes from fewer steps, so it does not count."""
    complete = [trial for trial in trials if trial.state == "complete"]
    settings = [trial.params[key] for trial in complete]
    groups = effects.binned(settings) if is_numeric else [scales.category(setting) for setting in settings]
    return effects.explained_share(groups, [monitor.score(trial.value) for trial in complete])
