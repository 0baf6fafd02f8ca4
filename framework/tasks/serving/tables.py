"""Reads the body of a request as a model's rows, by the rules that `task=predict` has for a file."""

import csv
import io
import json
from collections.abc import Sequence
from dataclasses import fields, replace

import pyarrow as pa

from framework.contracts import Model, Source
from framework.contracts.settings import Reading
from framework.core.errors import ConfigError
from framework.core.scratch import temporary_folder
from framework.data import numbers
from framework.data.columns import assumed_thousands
from framework.data.errors import InputError
from framework.data.header import counts_columns, key_of, spelled_as
from framework.data.model import TableModel, read_as_written
from framework.data.text_model import TextModel
from framework.storage import Storage
from framework.tasks.serving import bodies
from framework.tasks.serving.bodies import Body, Record

# The reader may take these for quotes, other delimiters, comments or escapes, depending on where they stand.
_SPECIAL_SIGNS = frozenset("\"'\t\r;|#\0\ufeff")


class TableReader:
    """Reads bodies for one model. `reading` is how the job says to read tables."""

    def __init__(self, model: Model, reading: Reading) -> None:
        self._model = model
        self._reading = Reading(**{field.name: getattr(reading, field.name) for field in fields(Reading)})
        schema = model.schema if isinstance(model, TableModel | TextModel) else None
        self._trained_layout = schema.conventions.layout if schema else {}
        self.columns = _input_columns(model, reading)
        """What the values of a row without names stand for."""
        self._keys = set(map(key_of, self.columns))

    @property
    def has_settings(self) -> bool:
        """Whether the job changes how a cell is read."""
        return replace(self._reading, header=True) != Reading()

    def of_records(self, records: Sequence[Record]) -> list[pa.Table]:
        """The rows of a JSON body, in batches."""
        for number, record in enumerate(records, 1):
            for name, cell in record.items():
                if isinstance(cell, list | dict) and key_of(name) in self._keys:
                    raise ConfigError(f"The column '{name}' holds several values in row {number}. Send one, or null.")
        if not any(records):
            raise ConfigError(f"The rows are empty. Send the columns {', '.join(self.columns[:30])}.")
        return self._read(json.dumps(records).encode(), replace(self._reading, format="jsonl", encoding="utf-8"))

    def of_text(self, body: Body) -> list[pa.Table]:
        """The rows of a CSV or libsvm body, in batches."""
        body.check_table()
        if body.media_type in bodies.LIBSVM:
            return self._read(body.content, replace(self._reading, format="libsvm"))
        reading = replace(self._reading, format="csv", header=self._header_of(body))
        if self._has_features_alone(body):
            names = io.StringIO()
            csv.writer(names, quoting=csv.QUOTE_ALL).writerow(self.columns)
            content = (names.getvalue() + body.text(reading.encoding)).encode()
            reading = replace(reading, header=1, delimiter=",", encoding="utf-8")
        elif body.charset:
            content = body.text().encode()
            reading = replace(reading, encoding="utf-8")
        else:
            content = body.content
        batches = self._read(content, reading)
        if not any(map(len, batches)):
            raise ConfigError(f"The body has only a header. If that is a row, send it as {bodies.CSV}; header=absent.")
        return batches

    def simple_records(self, body: Body) -> list[Record] | None:
        """A body's rows without the reader. None unless it is JSON, or CSV that splitting at commas reads right."""
        if body.is_json:
            return bodies.records_in(body, self.columns)
        has_own_layout = bool(self._trained_layout.keys() - {"header", "format", "sheet"})
        if body.media_type != bodies.CSV or has_own_layout or not body.content.isascii():
            return None
        text = body.text().replace("\r\n", "\n").removesuffix("\n")
        if not _SPECIAL_SIGNS.isdisjoint(text):
            return None

        rows = [line.split(",") for line in text.split("\n")]
        if self._has_features_alone(body):
            names = self.columns
        elif self._header_of(body) is True and "header" not in self._trained_layout:
            names = rows.pop(0)
        else:
            return None
        has_tidy_names = len(set(names)) == len(names) and all(name and name == name.strip() for name in names)
        if not has_tidy_names or not all(len(row) == len(names) and any(row) for row in rows):
            return None
        return [{name: cell or None for name, cell in zip(names, row, strict=True)} for row in rows]

    def _header_of(self, body: Body) -> bool | int:
        """The value of `data.header` for a CSV body, whose `Content-Type` may say `header=absent` or `=present`."""
        declared = body.parameters.get("header", "").lower()
        return {"absent": False, "present": 1}.get(declared, self._reading.header)

    def _has_features_alone(self, body: Body) -> bool:
        """Whether a CSV body is as SageMaker's clients send it: no header, and just the model's columns in order."""
        header = self._header_of(body)
        cells = body.first_row()
        if len(cells) != len(self.columns) or not isinstance(header, bool):
            return False
        if not header:
            return True
        # Where nothing declares it, the first row must be unfit for a header.
        if cells == self.columns or counts_columns(cells):
            return False
        words = [cell for cell in cells if not numbers.is_number(cell)]
        has_numbers = len(words) < len(cells)
        is_expected = has_numbers or self._trained_layout.get("header") is False
        return is_expected and self._keys.isdisjoint(map(key_of, words)) and not self._keys <= set(cells)

    def _read(self, content: bytes, reading: Reading) -> list[pa.Table]:
        """The rows that the model reads from a file with this content."""
        with temporary_folder() as folder:
            file = folder / "request"
            file.write_bytes(content)
            try:
                batches = list(read_as_written(self._model, Source(Storage().open(file), "", reading)))
            except InputError as error:
                raise ConfigError(error.problem.replace(str(file), "the body")) from error
        for rows in batches:
            self._check_commas(rows)
        return batches

    def _check_commas(self, rows: pa.Table) -> None:
        """Refuse a number such as `1,234`. `task=predict` only warns of it, but no client reads the log."""
        if not isinstance(self._model, TableModel):
            return
        schema = self._model.schema
        if schema.conventions.decimal:
            return
        rows = spelled_as(rows, schema.numeric_inputs)
        for name in set(schema.numeric_inputs).intersection(rows.column_names):
            if any(assumed_thousands(rows, name)):
                raise ConfigError(
                    f"The column '{name}' has a number such as 1,234, which may hold decimals or thousands. "
                    "Send it without the comma, or start the server with data.decimal."
                )


def _input_columns(model: Model, reading: Reading) -> list[str]:
    """The columns that a model takes, in their order. Empty for a plugin's model that does not tell."""
    if isinstance(model, TextModel):
        return [reading.text or model.schema.columns[0]]
    if not isinstance(model, TableModel):
        return []
    return list(map(str, range(model.schema.width))) if model.schema.width else list(model.schema.input_columns)
