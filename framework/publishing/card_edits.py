"""Replaces the generated part of a card, and keeps what people wrote around it or into it."""

import re
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

import yaml

_START = "<!-- Generated text begins. What you add to this card survives the next publish. -->"
_END = "<!-- Generated text ends. Its lines: {} -->"
_BLOCK = re.compile(rf"{re.escape(_START)}(.*?){_END.format('([0-9a-f ]*)')}", re.DOTALL)
_FRONT = re.compile(r"\s*---\n(.*?)^---$\n?", re.DOTALL | re.MULTILINE)


def merge(existing: str, metadata: Mapping[str, Any], generated: str) -> str:
    """Merging the same text again changes nothing."""
    theirs, body = _split(existing)
    templated, generated = _split(generated)
    merged = {name: value for name, value in theirs.items() if name != "model-index"} | {**metadata, **templated}
    tags = [tag for each in (metadata, templated, theirs) for tag in each.get("tags") or ()]
    merged["tags"] = list(dict.fromkeys(tags))
    before, added, after = "", "", body
    if found := _BLOCK.search(body):
        before, after, known = body[: found.start()], body[found.end() :], found[2].split()
        added = "\n".join(line for line in found[1].splitlines() if not line.strip() or _mark(line) not in known)
    marks = " ".join(dict.fromkeys(_mark(line) for line in generated.splitlines() if line.strip()))
    front = yaml.safe_dump(merged, allow_unicode=True, width=float("inf"))
    parts = [f"---\n{front}---", before, _START, generated, _END.format(marks), re.sub(r"\n{3,}", "\n\n", added), after]
    return "\n\n".join(part.strip() for part in parts if part.strip()) + "\n"


def _split(card: str) -> tuple[dict[str, Any], str]:
    found = _FRONT.match(card := card.replace("\r\n", "\n"))
    return (dict(yaml.safe_load(found[1]) or {}), card[found.end() :]) if found else ({}, card)


def _mark(line: str) -> str:
    return sha256(line.strip().encode()).hexdigest()[:6]
