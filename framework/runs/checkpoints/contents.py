"""The files inside a checkpoint, once it is unpacked."""

import json
from pathlib import Path
from typing import Any

TRAINER = "trainer"
"""A folder with the trainer's snapshot."""
BEST = "best"
"""A folder with the best step's export, for a trainer that cannot go back to it."""
METRICS = "metrics.jsonl"
ATTEMPTS = "attempts.jsonl"
"""For each attempt that contributed: its first step, trainer, environment and identity."""
CACHED = "cached.jsonl"
"""For each file that was stored in the run's cache: its name, step, hash and environment."""


def line(value: object) -> bytes:
    """One line of a JSON Lines file."""
    return json.dumps(value, separators=(",", ":")).encode() + b"\n"


def lines(path: Path) -> list[Any]:
    """The values of a JSON Lines file."""
    return [json.loads(text) for text in path.read_bytes().splitlines()]
