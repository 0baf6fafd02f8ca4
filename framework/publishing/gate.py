"""The built-in gate: conditions on metrics, with the candidate and the champion scored on the same rows."""

import logging
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from framework.contracts import Gate, Model, Monitor, Release
from framework.contracts.facts import Facts
from framework.contracts.publishing import Decision
from framework.core.errors import CannotScoreError, ConfigError, suggest
from framework.core.validation import Faults, construct
from framework.publishing import gate_metrics
from framework.publishing.gate_metrics import GateMetrics

log = logging.getLogger(__name__)

_NAMED = {
    "ge": operator.ge,
    "gt": operator.gt,
    "le": operator.le,
    "lt": operator.lt,
    "eq": operator.eq,
    "ne": operator.ne,
}
_OPERATORS = _NAMED | dict(zip((">=", ">", "<=", "<", "==", "!="), _NAMED.values(), strict=True))
_WORDS = dict(zip(_NAMED.values(), ("at least", "above", "at most", "below", "exactly", "other than"), strict=True))
_PER_CLASS = ("precision", "recall", "f1")


@dataclass(frozen=True)
class Condition:
    """One entry of `gate.conditions`."""

    metric: str
    operator: str
    threshold: float
    of_class: Any = None

    def __post_init__(self) -> None:
        if self.operator not in _OPERATORS:
            raise ValueError(f"'{self.operator}' is no operator. Choose from: {', '.join(_NAMED)}.")

    @property
    def name(self) -> str:
        return self.metric.removeprefix("valid/").removesuffix("_delta")

    @property
    def is_delta(self) -> bool:
        return self.metric.endswith("_delta")

    def class_among(self, classes: Iterable[str]) -> str | None:
        """The class that the condition means. YAML's `true` is a file's `True` or `yes`."""
        from framework.data.labels import is_among

        return next((name for name in classes if is_among(self.of_class, [name])), None)

    def figure(self, scored: dict[str, Any]) -> float:
        figures = scored["metrics"] if self.of_class is None else scored["classes"][self.class_among(scored["classes"])]
        if self.name not in figures:
            raise gate_metrics.cannot_compute(self.name)
        return float(figures[self.name])


class Conditions(Gate):
    """Promotes a candidate if all its conditions hold. With none set, it must be no worse than the champion.

    A delta is the candidate minus the champion, and holds while there is no champion.
    """

    def __init__(self, conditions: list[dict[str, Any]] | None = None) -> None:
        faults = Faults()
        built = []
        for number, fields in enumerate(conditions or ()):
            with faults.gathered():
                named = {"of_class" if name == "class" else name: value for name, value in fields.items()}
                built.append(construct(Condition, named, f"gate.conditions[{number}]"))
        faults.raise_any()
        self._given = None if conditions is None else built

    def check(self, release: Release, has_champion: bool) -> None:
        facts = Facts.of(release.facts)
        if not facts.can_score:
            self._refuse_conditions()
            return
        if not release.held_out and (self._given or (has_champion and self._given is None)):
            raise ConfigError(
                "The gate needs held-out rows to score. Set data.valid, or skip it with gate.conditions=[]."
            )
        if self._given is None and has_champion and release.monitor:
            name = gate_metrics.monitored_name(release, release.monitor, gate_metrics.problem_of(release))
            if name not in gate_metrics.metric_names(release):
                raise gate_metrics.cannot_compute(release.monitor.metric)
            gate_metrics.built_metrics(release, [name])
        gate_metrics.built_metrics(release, (each.name for each in self._given or ()))
        classes = [str(value) for value in facts.classes]
        for condition in self._given or ():
            known = gate_metrics.metric_names(release) if condition.of_class is None else _PER_CLASS
            if condition.name not in known:
                raise ConfigError(f"gate.conditions: '{condition.metric}' is unknown. {suggest(condition.name, known)}")
            if condition.of_class is not None and condition.class_among(classes) is None:
                name = str(condition.of_class)
                raise ConfigError(f"gate.conditions: there is no class '{name}'. {suggest(name, classes)}")

    def decide(self, release: Release, champion: Model | None) -> dict[str, Any]:
        if not (release.monitor and gate_metrics.is_undefined(release)):
            return self._decide(release, champion).as_dict()
        doubt = f"The monitored metric, {release.monitor.metric}, is NaN, so it says nothing of this model."
        log.warning("%s Check the validation rows, or choose another metric.", doubt)
        if self._given is None:
            return Decision(False, doubt).as_dict()
        decision = self._decide(release, champion)
        return replace(decision, reason=f"{decision.reason} {doubt}").as_dict()

    def _decide(self, release: Release, champion: Model | None) -> Decision:
        if not Facts.of(release.facts).can_score:
            return self._unscored()
        conditions = [each for each in self._given or () if champion or not each.is_delta]
        must_be_no_worse = champion is not None and self._given is None
        if not conditions and not must_be_no_worse:
            return Decision(True, "There are no conditions." if champion else "There is no champion yet.")
        if not release.held_out:
            return Decision(False, "There are no held-out rows on which to compare it.")

        from framework.data.held_out import HeldOut
        from framework.models.reference import load_files
        from framework.models.scoring import AlignedModel, score
        from framework.publishing.labels import check_labels

        try:
            candidate = load_files(release.files)
        except CannotScoreError:  # its trainer could not tell before training
            return self._unscored()
        rows = HeldOut.of(release.held_out).for_comparing
        metrics = GateMetrics(release, candidate, champion)
        scored = score(candidate, rows())
        conditions = conditions or [_no_worse(metrics.default(scored))]
        wanted = {each.name for each in conditions}
        ours = metrics.measure(scored, wanted)
        _compare_with_training(release, ours, conditions)
        theirs = None
        try:
            if champion and any(each.is_delta for each in conditions):
                theirs = metrics.measure(score(AlignedModel(champion, candidate), rows()), wanted)
        except ConfigError as error:
            return Decision(False, f"The champion cannot be scored on these rows. {error}")
        decision = _decision(conditions, ours, theirs)
        if champion and must_be_no_worse and release.new_rows and candidate.problem != "ranking":
            found = check_labels(candidate, AlignedModel(champion, candidate), rows(), release.new_rows)
            return _with_label_check(decision, found)
        return decision

    def _unscored(self) -> Decision:
        """The decision for a candidate that cannot score."""
        self._refuse_conditions()
        reason = "It was not scored, since it cannot predict here, and no conditions are set."
        return Decision(True, reason, {"scored": False})

    def _refuse_conditions(self) -> None:
        """For a candidate that cannot score: raise if any condition is set."""
        if self._given:
            raise CannotScoreError(
                "gate.conditions: this model cannot predict here, so it cannot be scored against conditions. "
                "Evaluate it with its own library, and leave the conditions out to promote it unscored."
            )


def _with_label_check(decision: Decision, found: dict[str, Any]) -> Decision:
    """The decision with what `check_labels` has found, which can turn a promotion into a rejection."""
    details = {**decision.details, "labels": found}
    if not decision.promoted or found["holds"]:
        return replace(decision, details=details)
    figures = f"{found['correlation']:.2f}, where {found['expected']:.2f} was expected"
    reason = f"The new labels look unrelated to their rows: they correlate with the scores at {figures}."
    return Decision(False, reason, details)


def _no_worse(monitor: Monitor) -> Condition:
    return Condition(f"{monitor.metric}_delta", "ge" if monitor.mode == "max" else "le", 0)


def _compare_with_training(release: Release, ours: dict[str, Any], conditions: Sequence[Condition]) -> None:
    """Warn if the trainer means something else by a metric's name. That shows on its own validation rows."""
    if ours["rows"] != Facts.of(release.facts).validation_rows:
        return
    for name in dict.fromkeys(each.name for each in conditions):
        reported = release.metrics.get(f"valid/{name}")
        computed = ours["metrics"].get(name)
        if reported is not None and computed is not None and not math.isclose(reported, computed, rel_tol=0.01):
            log.warning(
                "Training reported %s as %.4g, and the gate computes %.4g, which it judges by. "
                "gate.conditions chooses another metric.",
                name,
                reported,
                computed,
            )


def _decision(conditions: Sequence[Condition], ours: dict[str, Any], theirs: dict[str, Any] | None) -> Decision:
    checks = [_checked(condition, ours, theirs) for condition in conditions]
    failed = [check for check in checks if not check["holds"]]
    reason = f"On {ours['rows']:,} held-out rows, {' and '.join(map(_sentence, failed or checks))}."
    details = {
        "rows": ours["rows"],
        "conditions": checks,
        "candidate_metrics": ours["metrics"],
        "champion_metrics": theirs and theirs["metrics"],
    }
    return Decision(not failed, reason, details)


def _checked(condition: Condition, ours: dict[str, Any], theirs: dict[str, Any] | None) -> dict[str, Any]:
    value = condition.figure(ours) - (condition.figure(theirs) if theirs and condition.is_delta else 0)
    holds = value == value and _OPERATORS[condition.operator](value, condition.threshold)  # NaN never wins
    fields = {"class" if name == "of_class" else name: given for name, given in vars(condition).items()}
    return {**fields, "value": value, "holds": bool(holds)}


def _sentence(check: dict[str, Any]) -> str:
    subject = check["metric"] + ("" if check["class"] is None else f" of {check['class']}")
    relation = _WORDS[_OPERATORS[check["operator"]]]
    return f"{subject} is {check['value']:.4g} and must be {relation} {check['threshold']:g}"
