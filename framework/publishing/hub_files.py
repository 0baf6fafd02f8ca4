"""Works out which of a repo's files an earlier export of ours wrote. All others are their owners'."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from hashlib import sha256

from framework.core.errors import ConfigError
from framework.models.model_files import SCHEMA, exported_with
from framework.models.versions.registered_model import is_model_file
from framework.publishing import card_edits


@dataclass(frozen=True)
class Changes:
    removed: list[str]
    """An earlier export's files that the new one lacks."""
    overwritten: list[str]
    """Other people's files that have a name of the new export."""
    kept: list[str]
    """Other people's files that look like a model's."""


def plan_changes(
    files: Mapping[str, bytes], present: Collection[str], card: str, read: Callable[[str], bytes]
) -> Changes:
    """For a commit of `files` to a repo that has the files `present`, and this card."""
    candidates = set(filter(is_model_file, present))
    hashes = card_edits.recorded_files(card)
    named = set(hashes) or _named_in(card)
    named |= (exported_with(read(SCHEMA)) if SCHEMA in candidates else None) or set()

    def is_ours(name: str) -> bool:
        return name in named and (name not in hashes or sha256(read(name)).hexdigest().startswith(hashes[name]))

    leftovers = sorted(candidates - files.keys())
    removed = list(filter(is_ours, leftovers))
    kept = [name for name in leftovers if name not in removed]
    if rival := next(
        (name for name in kept if name == SCHEMA or (name == "model.ubj" and "model.json" in files)), None
    ):
        raise ConfigError(
            f"The repo holds a {rival} that no known export wrote, and that would be loaded with this model or in "
            "its place. Rename or remove it there, or choose another publishing.repo_id."
        )
    return Changes(removed, sorted((candidates & files.keys()) - named), kept)


def _named_in(card: str) -> set[str]:
    """A card that records no hashes has the names in a sentence, if it comes from the built-in template."""
    found = re.search(r"^The files are (.*)\.$", card_edits.generated_part(card), re.MULTILINE)
    return set(found[1].split(", ")) if found else set()
