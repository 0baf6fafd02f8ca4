"""What an export's `schema.json` says about a fine-tuned model. It imports nothing heavy."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from framework.contracts.model import SCHEMA_FILE
from framework.core.errors import CannotScoreError, ConfigError, DamageError
from framework.data.schema import Schema

TRAINER = "transformers"


@dataclass(frozen=True)
class Description:
    """A fine-tuned model's input and label. All is None for one that a user's own program has trained."""

    input: Literal["text", "images"] | None = None
    schema: Schema | None = None
    """The label, its classes and the input's column. None for a language model."""
    max_length: int | None = None
    base_model: str | None = None
    """The Hub id of the pretrained model that it began as."""

    def as_json(self) -> dict[str, Any]:
        """The content of `schema.json`."""
        fields = json.loads(self.schema.to_json(TRAINER)) if self.schema else {}
        return fields | {"input": self.input, "max_length": self.max_length, "base_model": self.base_model}

    @classmethod
    def load(cls, folder: Path) -> "Description":
        """The description in an export's folder. Raises ConfigError if another trainer has made that."""
        path = folder / SCHEMA_FILE
        try:
            fields: Any = json.loads(path.read_bytes()) if path.exists() else {"trainer": "xgboost"}
            trainer = fields["trainer"]
        except (ValueError, KeyError, TypeError) as error:
            raise DamageError(f"The model's {SCHEMA_FILE} is damaged. Export or copy the model again.") from error
        if trainer != TRAINER:
            raise ConfigError(f"trainer.base_model is a model of trainer={trainer}. Name one of trainer={TRAINER}.")
        schema = Schema.load(folder) if "problem" in fields else None
        return cls(fields.get("input"), schema, fields.get("max_length"), fields.get("base_model"))

    def check_scores(self) -> None:
        """Raise CannotScoreError unless the model predicts a label."""
        if not self.schema:
            reason = "it is a language model" if self.input else "only the program that trained it knows its input"
            raise CannotScoreError(
                f"This model cannot predict here, since {reason}. Load it with Transformers' from_pretrained."
            )
