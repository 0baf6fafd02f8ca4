"""Turns the `data` settings into training and validation texts, with their labels if they have any."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from framework.contracts import Setup, Source
from framework.contracts.settings import DataSettings
from framework.core.errors import ConfigError
from framework.data import categories, labels, split, suspects
from framework.data.columns import as_text, assumed_thousands, plain, require
from framework.data.conventions import conventions_of, inheriting
from framework.data.dataset import reading_for
from framework.data.errors import InputError
from framework.data.examples import Examples
from framework.data.files import name_of
from framework.data.formats import lines
from framework.data.header import key_of, spelled_as
from framework.data.outline import Roles, assign_roles, outline
from framework.data.reader import naming, read_batches
from framework.data.schema import Schema

log = logging.getLogger(__name__)

_BATCH_ROWS = 4096
_MOST_CLASSES_SOUGHT = 100


@dataclass(frozen=True)
class Texts:
    """Texts that are ready for a learner. The table has the text first, and then the label and group, if any."""

    table: pa.Table
    labels: NDArray[np.float32] | None
    """Class numbers, or the values of a regression."""
    hashes: split.Hashes
    """One hash for each row, over its text alone."""
    group_hashes: split.Hashes | None

    def __len__(self) -> int:
        return len(self.table)

    def filter(self, keep: NDArray[np.bool_]) -> "Texts":
        truth = None if self.labels is None else self.labels[keep]
        groups = None if self.group_hashes is None else self.group_hashes[keep]
        return Texts(self.table.filter(keep), truth, self.hashes[keep], groups)

    def batches(self) -> Iterator[pa.Table]:
        """The rows in batches of bounded size."""
        return (self.table.slice(start, _BATCH_ROWS) for start in range(0, len(self), _BATCH_ROWS))

    def digest(self) -> str:
        """The row count and a hash of the values in their order. It does not depend on the files they came from."""
        truth = None if self.labels is None else split.of_numbers(self.labels)
        hashes = split.combine(each for each in (self.hashes, truth, self.group_hashes) if each is not None)
        return f"{len(self)} rows, {sha256(hashes.astype('<u8').tobytes()).hexdigest()[:32]}"


class TextInput:
    """One input's rows that have a text and, if `data.label` is set, a label."""

    def __init__(self, source: Source, data: DataSettings) -> None:
        self._data = data
        self._key = source.key
        text = str(data.text)
        for key, name in (("data.label", data.label), ("data.group", data.group)):
            if name and key_of(name) == key_of(text):
                raise ConfigError(f"data.text and {key} both name '{text}'. Choose another column for one of them.")
        source = replace(source, reading=data)
        examples = Examples(source, read_batches(source))
        examples.table = _with_text(spelled_as(examples.table, [text, data.label, data.group]), text, source)
        self.columns = examples.table.column_names
        self.roles: Roles | None = None
        """The label with its values, or None for texts without one."""
        if data.label:
            as_table = replace(data, text=None, drop=(), transforms=())
            self.roles = replace(assign_roles(examples, as_table, None), features=[text])
        self._table = examples.table

    def converted(self, classes: Sequence[Any]) -> Texts:
        """The rows, with a label that is one of `classes`, or a number if there are none."""
        rows, data = self._table, self._data
        texts = texts_in(rows, str(data.text))
        columns = {str(data.text): texts}
        truth = groups = None
        if data.label:
            truth = labels.encode(rows, data.label, classes)
            columns[data.label] = labels.typed(rows, data.label, classes)
            notes = [*suspects.lost_in_label(rows, data.label, truth, classes)]
            notes += _swallowed_rows(texts, data.label, classes) if classes else assumed_thousands(rows, data.label)
            for note in notes:
                log.warning("%s: %s", self._key, note)
        if data.group:
            require(rows, data.group, "data.group")
            names, indices = categories.with_whole_numbers_merged(*as_text(rows, data.group))
            if (indices < 0).any():
                raise ConfigError(f"data.group: '{data.group}' has an empty cell. Give every row a group.")
            columns[data.group] = pa.array(names, pa.string()).take(indices)
            groups = split.of_text(names, indices)
        return Texts(pa.table(columns), truth, _hashes(texts), groups)


@dataclass(frozen=True)
class TextDataset:
    """A run's training and validation texts, with what they add to the run's identity and facts."""

    name: str
    column: str
    schema: Schema | None
    """The label, its classes and the conventions of the input. None for texts without a label."""
    train: Texts
    valid: Texts | None
    identity: dict[str, Any]

    @property
    def facts(self) -> dict[str, Any]:
        """A summary of the data as JSON values, for the run's records, its report and its model card."""
        found = {"data": self.name, "input": "text", "training_rows": len(self.train)}
        found["validation_rows"] = len(self.valid or ())
        if "data.split" in self.identity:
            names = ("split", "valid_fraction", "seed", "group", "text")
            found["split"] = {name: self.identity[f"data.{name}"] for name in names}
        if self.schema:
            found |= {"problem": self.schema.problem, "label": self.schema.label, "classes": list(self.schema.classes)}
        return found


def text_settings(data: DataSettings, base: Schema | None) -> DataSettings:
    """The settings by which texts are read: the job's own, over what a base model of text has stored."""
    if not base:
        return replace(data, text=data.text or lines.COLUMN) if data.format == "lines" else data
    [column] = base.columns
    data = replace(data, text=data.text or column, label=data.label or base.label, group=data.group or base.group)
    return reading_for(data, replace(base, columns=[str(data.text)]))


def load_texts(setup: Setup, base: Schema | None) -> TextDataset:
    """Read `data.train` and `data.valid`, and split them. A `base` model's classes are kept as they are."""
    data = text_settings(setup.data, base)
    _check(data, base)
    column = str(data.text)
    source = setup.source(str(data.train), "data.train")
    schema = None
    with naming(source):
        main = TextInput(source, data)
        if main.roles:
            schema = outline(main.roles, data, None, base and replace(base, columns=[column]), None)
        classes = schema.classes if schema else ()
        texts = main.converted(classes)
    identity = {"data.train": texts.digest(), "data.classes": list(classes)} | split.identity(data)
    identity |= {"data.text": column, "data.label": data.label, "data.group": data.group}
    identity |= schema.conventions.identity() if schema else {}
    held = split.held_rows(data, texts.hashes, texts.group_hashes)
    train, valid = texts.filter(~held), texts.filter(held)
    notes: list[str] = []
    if data.valid:
        other = setup.source(data.valid, "data.valid")
        conventions = schema.conventions if schema else conventions_of(data)
        with naming(other):
            valid = TextInput(other, inheriting(replace(data, group=None), conventions)).converted(classes)
        identity["data.valid"] = valid.digest()
        notes += suspects.seen_in_training(train.hashes, valid.hashes)

    log.info("Read %s training and %s validation texts.", f"{len(train):,}", f"{len(valid):,}")
    if schema:
        shown = f": {', '.join(map(str, classes[:8]))}{', ...' if len(classes) > 8 else ''}" if classes else ""
        log.info("Label: %s (%s%s).", schema.label, schema.problem, shown)
    else:
        others = [name for name in main.columns if name != column]
        hint = f" To predict a column, such as '{others[-1]}', add data.label=<column>." if others else ""
        log.info("data.label is not set, so the model learns to continue the texts.%s", hint)
    if classes:
        counts = (np.bincount(np.asarray(side.labels, np.intp), minlength=len(classes)) for side in (train, valid))
        notes += suspects.unbalanced_classes(classes, *counts)
    for note in notes:
        log.warning("%s", note)
    return TextDataset(name_of(source), column, schema, train, valid or None, identity)


def texts_in(rows: pa.Table, name: str) -> pa.ChunkedArray:
    """A column of free text, with an empty text for each missing one."""
    require(rows, name, "data.text")
    try:
        column = plain(rows, name)
    except ConfigError:
        raise ConfigError(f"data.text: '{name}' holds {rows[name].type}, not text. Choose another column.") from None
    if pa.types.is_floating(column.type):  # as pandas gives a column without any text
        column = pc.if_else(pc.is_nan(column), None, column)
    return column.cast(pa.large_string()).fill_null("")


def are_blank(texts: pa.ChunkedArray) -> NDArray[np.bool_]:
    """For each text, whether it holds nothing but spaces."""
    return np.asarray(pc.equal(pc.utf8_trim_whitespace(texts), "").to_numpy(), bool)


def _check(data: DataSettings, base: Schema | None) -> None:
    """Refuse the settings that mean nothing for texts, or something that is not done for them."""
    if not data.train:
        raise ConfigError("data.train is not set, and no sample of text is bundled. Add data.train=<file>.")
    if data.weight:
        raise ConfigError(
            "data.weight: texts cannot be weighted. Remove it, or repeat the rows that should count more."
        )
    if data.problem and not data.label:
        raise ConfigError(f"data.problem={data.problem} needs a label. Add data.label=<column>.")
    if data.group and data.label and not (data.problem or base):
        raise ConfigError(
            "data.group alone means ranking, which is not done for texts. To only keep each group on one side of the "
            "split, add data.problem=classification or data.problem=regression."
        )


def _with_text(rows: pa.Table, name: str, source: Source) -> pa.Table:
    """The rows that have a text. The others are counted in a warning."""
    blank = are_blank(texts_in(rows, name))
    if blank.all():
        raise InputError(f"{source.place.url} has no rows with a text in '{name}'.", source.key, source.place.url)
    if not blank.any():
        return rows
    log.warning("%s: %d rows have no text and are left out.", source.key, blank.sum())
    return rows.filter(~blank)


def _hashes(texts: pa.ChunkedArray) -> split.Hashes:
    """One hash for each text. Only a batch at a time becomes Python's strings."""
    batches = (texts[start : start + _BATCH_ROWS].to_pylist() for start in range(0, len(texts), _BATCH_ROWS))
    return np.concatenate([split.of_text(batch, np.arange(len(batch), dtype=np.int32)) for batch in batches])


def _swallowed_rows(texts: pa.ChunkedArray, label: str, classes: Sequence[Any]) -> Iterator[str]:
    """A warning if texts hold whole rows, as they do where one begins with a quote that a later row closes."""
    if len(classes) > _MOST_CLASSES_SOUGHT:
        return
    names = "|".join(re.escape(str(value)) for value in classes)
    row_break = re.compile(rf"[,;\t|](?:{names})\r?\n|\n(?:{names})[,;\t|]\S")
    several_lines = texts.filter(pc.match_substring(texts, "\n")).to_pylist()
    if suspect := [text for text in several_lines if row_break.search(text)]:
        yield (
            f"{len(suspect):,} texts seem to hold other rows with their '{label}', such as {suspect[0][:60]!r}. "
            "If a text begins with a quote, put the whole cell in quotes, and double those within it."
        )
