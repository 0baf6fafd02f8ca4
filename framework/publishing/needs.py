"""What a model needs beyond its weights to predict as it does here."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from framework.contracts import ModelFiles
from framework.contracts.model import SCHEMA_FILE
from framework.models.model_files import Header


@dataclass(frozen=True)
class Needs:
    """A model's threshold and transforms, which its own library knows nothing of.

    They are read off the schema file, since the model does not load where a transform's plugin is missing.
    """

    threshold: float | None = None
    threshold_from: str | None = None
    classes: Sequence[Any] = ()
    transforms: Sequence[Mapping[str, Any]] = ()
    inputs: Sequence[str] = ()
    """The columns that the transforms take."""

    @classmethod
    def of(cls, files: ModelFiles) -> Self:
        header = Header.of(files.get(SCHEMA_FILE))
        fields = json.loads(files[SCHEMA_FILE]) if header and header.trainer else {}
        if "threshold_from" not in fields:  # another kind of schema may give the other names a meaning of its own
            return cls()
        threshold, transforms = fields["threshold"], fields["transforms"]
        return cls(threshold, fields["threshold_from"], fields["classes"], transforms, list(fields["inputs"]))

    def __bool__(self) -> bool:
        return self.threshold is not None or bool(self.transforms)

    def __str__(self) -> str:
        """Such as "the threshold 0.2 and the transforms 'ratio'"."""
        parts = [] if self.threshold is None else [f"the threshold {self.threshold:.6g}"]
        if names := [f"'{each['type']}'" for each in self.transforms]:
            parts.append(f"the transform{'s' if len(names) > 1 else ''} {', '.join(names)}")
        return " and ".join(parts)
