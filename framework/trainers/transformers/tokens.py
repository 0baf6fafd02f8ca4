"""Turns texts into tokens, in the same way for training and for prediction."""

import copy
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import torch
from transformers.trainer_utils import align_special_tokens

from framework.core.errors import ConfigError
from framework.data.texts import Texts
from framework.trainers.transformers import loading

log = logging.getLogger(__name__)

Row = dict[str, Any]

_USUAL_LENGTH = 512
_OWN_LIMIT = "pretrained_max_length"  # in an export's tokenizer_config.json
_IGNORED = -100  # the label that Transformers' losses leave out


class Encoder:
    """A tokenizer with a length limit, which counts the texts that are over it."""

    def __init__(self, tokenizer: Any, max_length: int) -> None:
        # A tokenizer remembers how it last truncated, and would take that into the export.
        self._tokenizer = copy.deepcopy(tokenizer)
        self.max_length = max_length
        self.too_long = 0

    def truncated(self, texts: list[str]) -> list[Row]:
        """One row for each text, with as many of its tokens as fit."""
        rows = self._rows(texts, self.max_length)
        full = [text for text, row in zip(texts, rows, strict=True) if len(row["input_ids"]) == self.max_length]
        self.too_long += sum(len(row["input_ids"]) > self.max_length for row in self._rows(full, self.max_length + 1))
        # Some tokenizers add no token of their own, and a network needs one.
        filler = {"input_ids": [self._tokenizer.pad_token_id], "attention_mask": [1], "token_type_ids": [0]}
        return [row if row["input_ids"] else {name: filler[name] for name in row} for row in rows]

    def in_pieces(self, texts: list[str]) -> Iterator[Row]:
        """For a language model: each text with its end marked, in as many rows as it takes."""
        end = self._tokenizer.eos_token_id
        for ids in self._tokenizer(texts, verbose=False)["input_ids"]:
            if end is not None and ids[-1:] != [end]:
                ids.append(end)
            self.too_long += len(ids) > self.max_length
            # A row's first token is never predicted, so each piece begins with the last one of the piece before.
            for start in range(0, len(ids) - 1, self.max_length - 1):
                piece = ids[start : start + self.max_length]
                yield {"input_ids": piece, "attention_mask": [1] * len(piece)}

    def __call__(self, rows: Sequence[Row]) -> dict[str, torch.Tensor]:
        """Rows as one padded batch."""
        return dict(self._tokenizer.pad(list(rows), return_tensors="pt", verbose=False))

    def with_next_tokens(self, rows: Sequence[Row]) -> dict[str, torch.Tensor]:
        """A batch for a language model. The mask tells the padding, since its token may also end a text."""
        batch = self(rows)
        return batch | {"labels": batch["input_ids"].masked_fill(batch["attention_mask"] == 0, _IGNORED)}

    def _rows(self, texts: list[str], length: int) -> list[Row]:
        found = self._tokenizer(texts, truncation=True, max_length=length) if texts else {}
        return [dict(zip(found, values, strict=True)) for values in zip(*found.values(), strict=True)]


class Tokenized(torch.utils.data.Dataset[Row]):
    """A data set of encoded texts. They lie in Arrow's memory, which a loader's workers share."""

    def __init__(self, texts: Texts, encoder: Encoder, has_classes: bool) -> None:
        tables = []
        for batch in texts.batches():
            strings = batch.column(0).to_pylist()
            rows = list(encoder.in_pieces(strings)) if texts.labels is None else encoder.truncated(strings)
            if rows:
                tables.append(pa.Table.from_pylist(rows, pa.schema(dict.fromkeys(rows[0], pa.large_list(pa.int32())))))
        if not tables:
            raise ConfigError("No text has two tokens, so there is nothing to predict. Check data.text.")
        self._rows = pa.concat_tables(tables)
        if texts.labels is not None:
            self._rows = self._rows.append_column(
                "labels", pa.array(texts.labels.astype(int if has_classes else float))
            )

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Row:
        return {name: self._rows[name][index].as_py() for name in self._rows.column_names}


def fit_together(tokenizer: Any, model: Any, name: str) -> None:
    """Make a tokenizer and its network agree on padding, so that a text's score does not depend on its batch."""
    if max(tokenizer.get_vocab().values()) >= model.get_input_embeddings().weight.shape[0]:
        raise ConfigError(
            f"The tokenizer of {name} has more tokens than its network. Save the two that belong together."
        )
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
    if tokenizer.pad_token is None:
        raise ConfigError(f"The tokenizer of {name} has no token to pad with. Set its pad_token, and save it again.")
    model.config.get_text_config().pad_token_id = tokenizer.pad_token_id
    with loading.explained(f"The tokenizer of {name} does not fit its network"):
        align_special_tokens(model, tokenizer)  # as the Trainer would, with a warning that nobody can act on
    if model.config.model_type != "xlnet":  # it alone takes the last position, whatever the mask says
        tokenizer.padding_side = tokenizer.init_kwargs["padding_side"] = "right"


def max_length(given: int | None, tokenizer: Any, model: Any) -> int:
    """The tokens that a row may have: `trainer.max_length`, or else what the model takes, up to the usual length."""
    limit = _own_limit(tokenizer)
    if (positions := getattr(model.config.get_text_config(), "max_position_embeddings", None) or 0) > 0:
        limit = min(limit, positions - _unused_positions(dict(model.named_modules())))
    least = tokenizer.num_special_tokens_to_add() + 2
    if given and not least <= given <= limit:
        raise ConfigError(f"trainer.max_length is {given}, but this model takes from {least} to {limit} tokens.")
    return given or int(min(limit, _USUAL_LENGTH))


def truncate_at(tokenizer: Any, length: int) -> None:
    """Make `truncation=True` mean this length to whoever loads the export. A later run may still raise it."""
    tokenizer.init_kwargs[_OWN_LIMIT] = _own_limit(tokenizer)
    tokenizer.model_max_length = length


def _own_limit(tokenizer: Any) -> Any:
    return tokenizer.init_kwargs.get(_OWN_LIMIT, tokenizer.model_max_length)


def _unused_positions(layers: Mapping[str, Any]) -> int:
    """RoBERTa and its kind count their positions from after the padding's."""
    tables = (layer for name, layer in layers.items() if name.endswith("position_embeddings"))
    return next((table.padding_idx + 1 for table in tables if getattr(table, "padding_idx", None) is not None), 0)
