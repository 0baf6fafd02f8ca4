"""The model card. Every value that a template prints is escaped, so users' text stays text."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from framework.contracts import Model, Release
from framework.contracts.facts import Facts
from framework.core.errors import ConfigError
from framework.core.records import without_nan
from framework.core.secrets import mask
from framework.models.reference import load_files
from framework.publishing import card_edits, metric_groups
from framework.publishing.metric_groups import Metrics
from framework.publishing.needs import Needs
from framework.publishing.usage import Usage, usage_of

_TEMPLATE = Path(__file__).with_name("card.md.j2")
_MARKUP = re.compile(r"[\\`*\[\]|~#!$@{}]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=]")
_PATH_OR_ADDRESS = re.compile(r"[/\\]|\.[a-z][a-z0-9]{1,10}$|:\d+$|^(\d+\.){3}\d+$")
_VERSIONS = re.compile(r"^Versions: (.+)\.$", re.MULTILINE)
_CURVE_WIDTH = 60
_CURVE_HEIGHT = 8


class CardError(Exception):
    """The card cannot be made. The model goes without it."""


class Verbatim(str):
    """Text of ours, which a template prints as it is."""


def make_card(
    release: Release, title: str, reference: str, template: Path | None, license: str | None, existing: str = ""
) -> str:
    """A release's card in Markdown. What people have added to the `existing` card stays. Raises CardError."""
    from jinja2 import StrictUndefined
    from jinja2.sandbox import SandboxedEnvironment

    try:
        usage = usage_of(release.files, reference, Facts.of(release.facts).base_model)
        model = None if usage else _loaded(release)
        release = replace(release, facts=_with_usage(_with_input(release.facts, model), usage))
        values = _values(release, model, usage) | {"title": title, "reference": Verbatim(repr(reference))}
        values["versions"] = _versions(release, existing)
        environment = SandboxedEnvironment(undefined=StrictUndefined, finalize=_shown, trim_blocks=True)
        text = environment.from_string((template or _TEMPLATE).read_text(encoding="utf-8-sig")).render(values)
        text = f"{text.rstrip()}\n\n{card_edits.record_of(release.files)}"
        return card_edits.merge(existing, _metadata(release, usage, title, license), text)
    except Exception as error:
        raise CardError(f"its card cannot be made: {type(error).__name__}: {error}. Check the template.") from error


def _loaded(release: Release) -> Model | None:
    facts = Facts.of(_with_input(release.facts, None))
    # A network's new layers draw from the global generators, which the training beside this thread depends on.
    if facts.is_interim and facts.input != "table":
        return None
    try:
        return load_files(release.files)
    except ConfigError:  # it cannot score, or not with the packages that are installed here
        return None


def _with_input(facts: Mapping[str, Any], model: Model | None) -> Mapping[str, Any]:
    """The facts, with what the model takes as `input`, wherever they or the model show it."""
    from framework.data import images
    from framework.data.model import TableModel

    known = Facts.of(facts)
    if known.input:
        return facts
    if isinstance(model, TableModel):
        return {"problem": model.problem, **facts, "input": "table"}
    if known.numeric_columns or known.category_columns or known.date_columns:
        return {**facts, "input": "table"}
    return {**facts, "input": "images"} if model and model.row_name == images.PATH else facts


def _with_usage(facts: Mapping[str, Any], usage: Usage | None) -> Mapping[str, Any]:
    """The facts, with what the model's files show. A copy of an export has no other facts."""
    return {**facts, "library": usage.library, "base_model": usage.base_model} if usage else facts


def _values(release: Release, model: Model | None, usage: Usage | None) -> dict[str, Any]:
    """What a template can use."""
    monitored = release.monitor.metric if release.monitor else next(iter(release.metrics), "")
    facts = Facts.of(release.facts)
    task = _task(facts, usage).replace("-", " ")
    needs = Needs.of(release.files)
    tested = _test_metrics(release)
    split = facts.split or {}
    is_split_plainly = not {"split_by", "time", "folds"} & set(split)
    return {
        # The Hub files a regression on text under classification.
        "task": task.replace("classification", "regression") if facts.problem == "regression" else task,
        "example": Verbatim(usage.example if usage else ""),
        "facts": release.facts,
        "metrics": _step_metrics(release),
        "test_metrics": tested,
        "needs": needs,
        "cut_at_half": metric_groups.cut_at_half(release.metrics, release.facts),
        "transforms": [(each["type"], _transform_settings(each)) for each in needs.transforms],
        # The card of a model with none of these says nothing of its split, so that publishing it again changes nothing.
        "held_out": _held_out(release) if needs or tested or not is_split_plainly else "",
        "settings": dict(_public(_applied_settings(release))),
        "steps": _steps(release),
        "trained_steps": len(release.history),
        "monitored": monitored,
        "curve": Verbatim(_curve([row.get(monitored) for row in release.history])),
        "importance": model.importance() if model else {},
        "files": sorted(release.files),
    }


def _versions(release: Release, existing: str) -> str:
    """The versions as one line. A card of these very files keeps its own, or another machine would commit anew."""
    generated = card_edits.generated_part(existing)
    if card_edits.record_of(release.files) in generated:
        found = _VERSIONS.search(generated)
        return Verbatim(found[1] if found else "")
    return ", ".join(f"{name} {number}" for name, number in release.versions.items())


def _test_metrics(release: Release) -> Metrics:
    """The metrics on `data.test`. A program's own loop may log such names too, of rows that did steer it."""
    if not (release.history or Facts.of(release.facts).test_digest):
        return {}
    logged = {name for row in release.history for name in row}
    return {name: value for name, value in metric_groups.of_test(release.metrics).items() if name not in logged}


def _step_metrics(release: Release) -> Metrics:
    tested = _test_metrics(release)
    return {name: value for name, value in release.metrics.items() if name not in tested}


def _transform_settings(transform: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in _public(mask(transform)) if name != "type")


def _held_out(release: Release) -> str:
    """A sentence on how the validation rows were chosen. Empty if that is not known."""
    facts = Facts.of(release.facts)
    split = facts.split
    if not split:
        is_given = (release.settings.get("data") or {}).get("valid") and facts.validation_rows
        return "The validation rows were given apart from the training rows." if is_given else ""
    order = f"by {split['time']}" if "time" in split else "in the input's order"
    if "folds" in split:
        how = f"fold {split['fold']} of {split['folds']}"
        if split["split"] != "hash":
            how += f", which comes after the training rows {order}"
    else:
        share = f"{100 * split['valid_fraction']:.3g}%"
        how = f"a random {share} or so" if split["split"] == "hash" else f"the last {share} or so {order}"
    unit = split.get("split_by") or split.get("group")
    return f"The validation rows are {how}." + (f" Rows with one value of {unit} stayed on one side." if unit else "")


def _metadata(release: Release, usage: Usage | None, title: str, license: str | None) -> dict[str, Any]:
    """The card's front matter, in the Hub's vocabulary."""
    facts = Facts.of(release.facts)
    task = _task(facts, usage)
    # The Hub infers the task from the files of the libraries that it knows, unless the card names one.
    tag = task if facts.can_score or task != "other" else None
    data = {
        "type": re.sub(r"(?a)[^\w.-]+", "-", facts.data or "unknown"),
        "name": facts.data or "unknown",
    }
    sides = {
        "validation": _indexed(release.metrics, "valid/"),
        "test": _indexed(_test_metrics(release), metric_groups.TEST),
    }
    results = [
        {"task": {"type": task}, "dataset": data | ({"split": side} if sides["test"] else {}), "metrics": metrics}
        for side, metrics in sides.items()
        if metrics
    ]
    base_tag = facts.base_model and f"base_model:{facts.base_model}"
    metadata = {
        "library_name": facts.library,
        "license": license,
        "pipeline_tag": tag,
        "base_model": facts.base_model,
        "tags": list(filter(None, ["durable-training", facts.library, tag, base_tag])),
        "model-index": [{"name": title, "results": results}] if results else None,
    }
    return {name: value for name, value in metadata.items() if value}


def _indexed(metrics: Metrics, prefix: str) -> list[dict[str, Any]]:
    """The metrics with this prefix, as the Hub's index of results lists them."""
    return [
        {"type": name.removeprefix(prefix), "value": float(value)}
        for name, value in metrics.items()
        if name.startswith(prefix) and value is not None
    ]


def _task(facts: Facts, usage: Usage | None) -> str:
    """The Hub's name for what the model does."""
    if usage and usage.task:
        return usage.task
    kind = "classification" if facts.problem in ("binary", "multiclass") else facts.problem
    tasks: dict[tuple[Any, Any], str] = {
        ("images", "classification"): "image-classification",
        ("text", "classification"): "text-classification",
        ("text", "regression"): "text-classification",
        ("table", "classification"): "tabular-classification",
        ("table", "regression"): "tabular-regression",
    }
    return tasks.get((facts.input, kind), "other")


def _steps(release: Release) -> int:
    """How many steps made the model. After early stopping that is the best step, whose metrics it has."""
    if best := Facts.of(release.facts).best_step:
        return best
    metrics = _step_metrics(release)
    matches = [step for step, row in enumerate(release.history, 1) if without_nan(row) == metrics]
    return matches[0] if matches and matches[-1] != len(release.history) else len(release.history)


def _applied_settings(release: Release) -> Mapping[str, Any]:
    """The trainer's settings that shaped the model."""
    stated = Facts.of(release.facts).settings
    if stated is not None:
        return dict(mask(stated))
    trainer = release.settings.get("trainer", {})
    if trainer.get("config"):  # the file sets what the trainer's other keys otherwise would
        return {}
    return {name: value for name, value in trainer.items() if name not in ("type", "base_model", "address")}


def _public(settings: Mapping[str, Any], prefix: str = "") -> list[tuple[str, Any]]:
    """The settings as flat keys and values, without those that may be a path or an address."""
    found = []
    for name, value in settings.items():
        if isinstance(value, Mapping):
            found += _public(value, f"{prefix}{name}.")
        elif value is not None and not _may_be_path(value):
            found.append((f"{prefix}{name}", value))
    return found


def _may_be_path(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(_may_be_path, value.values() if isinstance(value, Mapping) else value))
    return bool(_PATH_OR_ADDRESS.search(str(value)))


def _curve(values: Sequence[float | None]) -> str:
    """A learning curve, drawn in text so that the card is one file and shows wherever Markdown does."""
    points = [(step, value) for step, value in enumerate(values, 1) if value is not None and math.isfinite(value)]
    if len(points) < 2:
        return ""
    low, high = min(value for _, value in points), max(value for _, value in points)
    first, last = points[0][0], points[-1][0]
    rows = [[" "] * _CURVE_WIDTH for _ in range(_CURVE_HEIGHT)]
    columns = {round((step - first) / (last - first) * (_CURVE_WIDTH - 1)): value for step, value in points}
    for column, value in ({**columns, 0: points[0][1]}).items():
        rows[round((high - value) / (high - low or 1) * (_CURVE_HEIGHT - 1))][column] = "•"
    labels = [f"{high:.4g}", *[""] * (_CURVE_HEIGHT - 2), f"{low:.4g}"]
    lines = [f"{label:>9} │{''.join(row).rstrip()}" for label, row in zip(labels, rows, strict=True)]
    return "\n".join([*lines, f"{'':>9} └{'─' * _CURVE_WIDTH}", f"{'step':>9}  {first:<30}{last:>30}"])


def _shown(value: Any) -> str:
    """A value as a template prints it, with Markdown and HTML escaped."""
    if isinstance(value, Verbatim):
        return value
    text = f"{value:.5g}" if isinstance(value, float) else " ".join(str(value).split())
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _MARKUP.sub(lambda found: f"\\{found[0]}", text)
