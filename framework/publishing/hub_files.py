"""Works out which of a repo's files an earlier export of ours wrote. All others are their owners'."""

import re
from dataclasses import dataclass

from framework.contracts import ModelFiles
from framework.core.errors import ConfigError
from framework.models.model_files import CARD, has_usual_name, shadowing, written_earlier
from framework.publishing import card_edits


@dataclass(frozen=True)
class Changes:
    """What a commit does to the files that the repo already has."""

    removed: list[str]
    """An earlier export's files that the new one lacks."""
    overwritten: list[str]
    """Other people's files that have a name of the new export."""
    kept: list[str]
    """Other people's files that look like a model's."""


def plan_changes(files: ModelFiles, present: ModelFiles, card: str) -> Changes:
    """The changes for a commit of `files` to a repo that has the files `present`, and this card."""
    hashes = card_edits.recorded_files(card)
    named = set(hashes) or _named_in(card)
    named |= written_earlier(present.get) or set()

    def is_ours(name: str) -> bool:
        return name in named and (name not in hashes or present.sha256(name).startswith(hashes[name]))

    # A card is replaced or merged, and never removed.
    leftovers = sorted(name for name in present if name not in files and name != CARD)
    removed = list(filter(is_ours, leftovers))
    is_folder = not all(map(has_usual_name, files))  # its library may load any file that it finds
    kept = [
        name
        for name in leftovers
        if name not in removed and (has_usual_name(name) or (is_folder and not name.startswith(".")))
    ]
    if rivals := shadowing(files, kept, is_folder):
        raise ConfigError(
            f"The repo holds a {rivals[0]} that no known export wrote, and that would be loaded with this model or in "
            "its place. Rename or remove it there, or choose another publishing.repo_id."
        )
    overwritten = sorted(name for name in files if name in present and name not in named)
    return Changes(removed, overwritten, kept)


def _named_in(card: str) -> set[str]:
    """The model's files by a card that records no hashes. The built-in template names them in a sentence."""
    found = re.search(r"^The files are (.*)\.$", card_edits.generated_part(card), re.MULTILINE)
    return set(found[1].split(", ")) if found else set()
