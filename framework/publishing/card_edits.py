"""Replaces the generated part of a card, and keeps what people wrote around it or into it."""

import re
from collections.abc import Mapping
from difflib import SequenceMatcher
from hashlib import sha256
from typing import Any
from urllib.parse import quote, unquote

import yaml

from framework.contracts import ModelFiles
from framework.models.model_files import GENERATED_CARD_MARK

_END = "<!-- Generated text ends. Its lines: {} -->"
_BLOCK = re.compile(rf"{re.escape(GENERATED_CARD_MARK)}(.*?){_END.format('([0-9a-f ]*)')}", re.DOTALL)
_FILES = "<!-- Published with: {} -->"
_OF_THE_MODEL = ("library_name", "pipeline_tag", "base_model")
_FRONT = re.compile(r"\s*---\n(.*?)^---$\n?", re.DOTALL | re.MULTILINE)


def merge(existing: str, metadata: Mapping[str, Any], generated: str) -> str:
    """The existing card with new metadata and a new generated part. Merging the same again changes nothing."""
    theirs, body = _split(existing)
    theirs = _without_stale(theirs) if _BLOCK.search(body) else theirs
    templated, generated = _split(generated)
    merged = {name: value for name, value in theirs.items() if name != "model-index"} | {**metadata, **templated}
    tags = [tag for each in (metadata, templated, theirs) for tag in _listed(each.get("tags"))]
    merged["tags"] = list(dict.fromkeys(tags))
    before = ""
    added = ""
    after = body
    if found := _BLOCK.search(body):
        before = body[: found.start()]
        after = body[found.end() :]
        added = _additions(found[1].splitlines(), found[2].split())
    marks = " ".join(_mark(line) for line in generated.splitlines() if line.strip())
    front = yaml.safe_dump(merged, allow_unicode=True, width=float("inf"))
    parts = [
        f"---\n{front}---",
        before,
        GENERATED_CARD_MARK,
        generated,
        _END.format(marks),
        re.sub(r"\n{3,}", "\n\n", added),
        after,
    ]
    return "\n\n".join(part.strip() for part in parts if part.strip()) + "\n"


def generated_part(card: str) -> str:
    """The text between our two marker lines. Empty for a card that we did not generate."""
    found = _BLOCK.search(card.replace("\r\n", "\n"))
    return found[1] if found else ""


def record_of(files: ModelFiles) -> str:
    """A line that readers do not see, by which a later publish knows these files for ours."""
    return _FILES.format(" ".join(f"{quote(name)}={files.sha256(name)[:16]}" for name in sorted(files)))


def recorded_files(card: str) -> dict[str, str]:
    """The names in that line, each with the start of its file's hash."""
    found = re.search(f"^{_FILES.format('(.*)')}$", generated_part(card), re.MULTILINE)
    entries = re.findall(r"(\S+)=(\w+)", found[1]) if found else []
    return {unquote(name): digest for name, digest in entries}


def _without_stale(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """The metadata without what we said of the earlier model, which we know by its being a field and a tag."""
    tags = _listed(metadata.get("tags"))
    as_tags = {name: metadata[name] for name in _OF_THE_MODEL if name in metadata}
    if "base_model" in as_tags:
        as_tags["base_model"] = f"base_model:{as_tags['base_model']}"
    stale = {name: tag for name, tag in as_tags.items() if tag in tags}
    kept = {name: value for name, value in metadata.items() if name not in stale}
    return kept | {"tags": [tag for tag in tags if tag not in stale.values()]}


def _additions(lines: list[str], marks: list[str]) -> str:
    """The lines that people wrote into the generated part. `marks` are the hashes of our own."""
    filled = [number for number, line in enumerate(lines) if line.strip()]
    matches = SequenceMatcher(None, marks, [_mark(lines[number]) for number in filled], False).get_matching_blocks()
    ours = {number for match in matches for number in filled[match.b : match.b + match.size]}
    return "\n".join(line for number, line in enumerate(lines) if number not in ours)


def _listed(tags: Any) -> list[Any]:
    if isinstance(tags, list):
        return tags
    return [tags] if tags else []


def _split(card: str) -> tuple[dict[str, Any], str]:
    """A card's front matter and its body."""
    card = card.replace("\r\n", "\n")
    found = _FRONT.match(card)
    return (dict(yaml.safe_load(found[1]) or {}), card[found.end() :]) if found else ({}, card)


def _mark(line: str) -> str:
    return sha256(line.strip().encode()).hexdigest()[:6]
