"""The model card. Every value that a template prints is escaped, so users' text stays text."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from framework.contracts import Release
from framework.errors import ConfigError
from framework.models.reference import load_files
from framework.publishing import card_edits

_TEMPLATE = Path(__file__).with_name("card.md.j2")
_MARKUP = re.compile(r"[\\`*\[\]|~#!$@{}]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=]")
_PRIVATE = re.compile(r"type|address|base_model|config|cfg_options|.*(path|dir|file|root|url|folder)")
_CURVE_WIDTH, _CURVE_HEIGHT = 60, 8


class CardError(Exception):
    """The card cannot be made. The model goes without it."""


class Verbatim(str):
    """Text of ours, which a template prints as it is."""


def make_card(
    release: Release, title: str, reference: str, template: Path | None, license: str | None, existing: str = ""
) -> str:
    """What people have added to the `existing` card stays."""
    from jinja2 import StrictUndefined
    from jinja2.sandbox import SandboxedEnvironment

    try:
        values = _values(release) | {"title": title, "reference": Verbatim(repr(reference))}
        environment = SandboxedEnvironment(undefined=StrictUndefined, finalize=_shown, trim_blocks=True)
        text = environment.from_string((template or _TEMPLATE).read_text(encoding="utf-8-sig")).render(values)
        return card_edits.merge(existing, _metadata(release, title, license), text)
    except Exception as error:
        raise CardError(f"its card cannot be made: {type(error).__name__}: {error}. Check the template.") from error


def _values(release: Release) -> dict[str, Any]:
    try:
        importance = load_files(release.files).importance()
    except ConfigError:  # a network that only its owner's code can build
        importance = {}
    monitored = release.monitor.metric if release.monitor else next(iter(release.metrics), "")
    return {
        "task": _task(release.facts).replace("-", " "),
        "facts": release.facts,
        "metrics": release.metrics,
        "settings": dict(_public(release.settings.get("trainer", {}))),
        "steps": len(release.history),
        "monitored": monitored,
        "curve": Verbatim(_curve([row.get(monitored) for row in release.history])),
        "importance": importance,
        "files": sorted(release.files),
    }


def _metadata(release: Release, title: str, license: str | None) -> dict[str, Any]:
    facts, task = release.facts, _task(release.facts)
    metrics = [
        {"type": name.removeprefix("valid/"), "value": float(value)}
        for name, value in release.metrics.items()
        if name.startswith("valid/") and value is not None
    ]
    data = {
        "type": re.sub(r"(?a)[^\w.-]+", "-", facts.get("data") or "unknown"),
        "name": facts.get("data") or "unknown",
    }
    results = [{"task": {"type": task}, "dataset": data, "metrics": metrics}]
    metadata = {
        "library_name": facts.get("library"),
        "license": license,
        "pipeline_tag": task,
        "tags": list(filter(None, ["durable-training", facts.get("library"), task])),
        "model-index": [{"name": title, "results": results}] if metrics else None,
    }
    return {name: value for name, value in metadata.items() if value}


def _task(facts: Mapping[str, Any]) -> str:
    if facts.get("input") == "images":
        return "image-classification"
    kinds = {
        "binary": "tabular-classification",
        "multiclass": "tabular-classification",
        "regression": "tabular-regression",
    }
    return kinds.get(facts.get("problem", ""), "other")


def _public(settings: Mapping[str, Any], prefix: str = "") -> list[tuple[str, Any]]:
    """Leaves out whatever may name a place."""
    found = []
    for name, value in settings.items():
        if value is None or (_PRIVATE.fullmatch(name) and not (prefix and name == "type")):
            continue
        if isinstance(value, Mapping):
            found += _public(value, f"{prefix}{name}.")
        elif not re.search(r"[/\\]", str(value)):
            found.append((prefix + name, value))
    return found


def _curve(values: Sequence[float | None]) -> str:
    """In text, so that the card is one file and shows wherever Markdown does."""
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
    if isinstance(value, Verbatim):
        return value
    text = f"{value:.5g}" if isinstance(value, float) else " ".join(str(value).split())
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _MARKUP.sub(lambda found: f"\\{found[0]}", text)
