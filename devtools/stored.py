"""Reads what a run has stored, for tests to compare."""

import json
from hashlib import sha256
from pathlib import Path
from typing import Any

from framework.runs import status
from framework.storage import Storage, Store


def local(path: Path) -> Store:
    return Storage(str(path)).root


def outcome(run: Store) -> dict[str, Any]:
    """All that must be the same for a resumed run and an unbroken one."""
    model = {entry.name: sha256(read(run, f"model/{entry.name}")).hexdigest() for entry in run.files("model")}
    assert model, f"{run.url} has no model"
    return {"model": model, "history": history(run), "result": result(run)}


def read(place: Store, name: str) -> bytes:
    content = place.get(name)
    assert content is not None, f"{place.url} has no {name}"
    return content


def result(run: Store) -> dict[str, Any]:
    return dict(json.loads(read(run, "result.json")))


def history(run: Store) -> list[dict[str, float]]:
    return [json.loads(line) for line in read(run, "metrics.jsonl").splitlines()]


def checkpoints(run: Store) -> list[dict[str, Any]]:
    described = status.describe(run)
    return list(described["checkpoints"]) if described else []


def steps(run: Store) -> list[int]:
    return [checkpoint["step"] for checkpoint in checkpoints(run)]


def everything(place: Store) -> dict[str, bytes]:
    return {entry.name: read(place, entry.name) for entry in place.files()}
