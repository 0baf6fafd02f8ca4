"""The mark on a run or a study that is being deleted. It is stored before the first file goes, and goes last."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Literal

from framework.core import records
from framework.core.errors import ConfigError, DamageError
from framework.runs import layout
from framework.storage import Store

STATUS = "half-deleted"
"""What `task=status` calls a marked run or study."""


class HalfDeletedError(ConfigError):
    """The run or study is being deleted, or its deletion was cut short."""

    @classmethod
    def of(cls, folder: Store) -> "HalfDeletedError":
        return cls(f"{folder.url} is half deleted, so it cannot be used. {advice(folder.name)}")


@dataclass(frozen=True)
class Mark:
    """What a rerun of a deletion must know once the records are gone."""

    kind: Literal["run", "study"] = "run"
    recorded: Sequence[str] = ()
    """The files that the run's records have shown to be its own."""

    @classmethod
    def on(cls, folder: Store) -> "Mark | None":
        """The folder's mark, if it has one. A damaged one still counts, but names no files."""
        if not is_marked(folder):
            return None
        file = folder / layout.DELETION_MARK
        with suppress(DamageError, TypeError):
            return cls(**records.decode_sealed(file.get() or b"", file.url))
        return cls()

    def write(self, folder: Store) -> None:
        folder.put(layout.DELETION_MARK, records.encode_sealed(asdict(self)))


def is_marked(folder: Store) -> bool:
    """Whether a folder has the mark. It goes by the listing of the attempts, which most callers need anyway."""
    return any(f"{layout.ATTEMPTS}/{entry.name}" == layout.DELETION_MARK for entry in folder.files(layout.ATTEMPTS))


def refuse_marked(folder: Store) -> None:
    """Raise HalfDeletedError if a folder has the mark."""
    if is_marked(folder):
        raise HalfDeletedError.of(folder)


def advice(name: str) -> str:
    """The sentence that says how to finish a deletion."""
    return f"To finish that and free its name, use: task=delete {shlex.quote(f'run.name={name}')} task.confirm=true"
