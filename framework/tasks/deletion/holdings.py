"""Sorts the files of a run or a study into its own and other people's. Nothing here writes."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from framework.core import records
from framework.core.errors import DamageError
from framework.models.model_files import written_earlier
from framework.runs import claim, identity, layout, study
from framework.runs.checkpoints.manifest import Name
from framework.runs.deletion_mark import Mark
from framework.runs.ledger import Ledger
from framework.storage import Entry, Store

Kind = Literal["run", "study"]

_RECORDS = {
    "run": (
        *(layout.SETTINGS, layout.IDENTITY, layout.RESULT, layout.METRICS),
        *(layout.REPORT, layout.INSIGHTS, layout.PUBLISHED, layout.SOURCE),
    ),
    "study": (study.IDENTITY, study.WINNER, study.REPORT),
}
_NUMBERED = re.compile(
    rf"{layout.ATTEMPTS}/\d+(\.ledger)?\.json|{layout.HEARTBEATS}/\d+\.json|{study.TRIALS}/\d+(\.params)?\.json"
    rf"|{layout.OUTPUT}/({layout.LOGS}/attempt-\d+\.log|samples/epoch-\d+\.png)"
)
_OWN_FOLDERS = (layout.ATTEMPTS, layout.HEARTBEATS, layout.CHECKPOINTS, layout.MODEL, layout.CACHE, study.TRIALS)


@dataclass(frozen=True)
class Holdings:
    """The files in a run's or a study's folder."""

    own: list[Entry]
    foreign: list[Entry]

    @classmethod
    def of(cls, folder: Store, mark: Mark, with_output: bool) -> "Holdings":
        """Sort a folder's files. No record lists what was synced to `output/`, so that is ours only `with_output`."""
        named = {*_RECORDS[mark.kind], *mark.recorded, layout.DELETION_MARK}

        def is_own(name: str) -> bool:
            top, _, rest = name.partition("/")
            if name in named or _NUMBERED.fullmatch(name):
                return True
            if top == layout.CHECKPOINTS:
                return Name.parse(rest) is not None
            return bool(rest) and (top == layout.CACHE or (top == layout.OUTPUT and with_output))

        entries = folder.files()
        return cls([each for each in entries if is_own(each.name)], [each for each in entries if not is_own(each.name)])


def kind_of(folder: Store) -> Kind | None:
    """What a folder holds, going by its records' content. Raises ConfigError for those of a later release."""
    if mark := Mark.on(folder):
        return mark.kind
    if _has_field(folder, layout.IDENTITY, "identity"):
        return "run"
    if _has_field(folder, study.IDENTITY, "identity"):
        return "study"
    # The identity may be damaged or lost.
    claims = map(layout.claim, claim.attempt_numbers(folder))
    return "run" if any(_has_field(folder, name, "id", claim.FORMAT) for name in claims) else None


def mark_for(folder: Store, kind: Kind) -> Mark:
    """The folder's mark, or else the one that it is to get."""
    if mark := Mark.on(folder):
        return mark
    if kind == "study":
        return Mark(kind)
    recorded = {name for ledger in Ledger.every(folder) for name in ledger.files}
    # A kill can come between an export and the ledger that lists it.
    recorded |= {f"{layout.MODEL}/{name}" for name in written_earlier((folder / layout.MODEL).get) or ()}
    return Mark(kind, sorted(recorded))


def first_link(folder: Store) -> Path | None:
    """A link that stands for the folder, or for one with its records. A new run would find what lies behind it."""
    paths = (Path(folder.path, name) for name in ("", *_OWN_FOLDERS)) if folder.is_local else ()
    return next(filter(Path.is_symlink, paths), None)


def names_of(entries: Iterable[Entry]) -> list[str]:
    return [entry.name for entry in entries]


def _has_field(folder: Store, name: str, field: str, newest: int = identity.FORMAT) -> bool:
    file = folder / name
    with suppress(DamageError):
        return field in records.decode(file.get() or b"", file.url, newest)
    return False
