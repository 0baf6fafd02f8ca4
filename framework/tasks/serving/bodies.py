"""Reads the body of a request, in the forms that SageMaker's and MLflow's clients send."""

import base64
import csv
import json
import mimetypes
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from functools import lru_cache
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from framework.core.errors import ConfigError
from framework.data import images
from framework.data.formats.archives import is_archive

Record = dict[str, Any]

JSON = "application/json"
JSON_LINES = ("application/jsonlines", "application/jsonl", "application/x-ndjson")
CSV = "text/csv"
LIBSVM = ("text/libsvm", "text/x-libsvm")

_FORMS = ("dataframe_records", "dataframe_split", "instances", "inputs")
_HOW = 'Send {"dataframe_records": [{"<column>": <value>, ...}]}.'


class MediaTypeError(ConfigError):
    """The model takes no body of this content type."""


@dataclass(frozen=True)
class Body:
    """A request's content, with what its `Content-Type` says of it."""

    content: bytes
    media_type: str
    parameters: Mapping[str, str]
    """Such as `charset`."""

    @classmethod
    def of(cls, content: bytes, content_type: str) -> "Body":
        return cls(content, *_parsed(content_type))

    @property
    def charset(self) -> str | None:
        return self.parameters.get("charset")

    @property
    def is_json(self) -> bool:
        return self.media_type == JSON or self.media_type in JSON_LINES

    def check_table(self) -> None:
        """Raise ConfigError unless the body, which is not JSON, is a table as text."""
        if self.media_type not in (CSV, *LIBSVM):
            raise MediaTypeError(f"The Content-Type is {self.media_type or 'not given'}. Send {JSON} or {CSV}.")
        if is_archive(self.content):  # what it unpacks to would escape the limit on a request's size
            raise ConfigError("The body is an archive. Send the text itself, or add Content-Encoding: gzip.")

    def text(self, encoding: str | None = None) -> str:
        """The content as text: in its own charset, or else in this encoding, or else in UTF-8."""
        encoding = self.charset or encoding or "utf-8"
        try:
            return self.content.decode(encoding).removeprefix("\ufeff")
        except (ValueError, LookupError) as error:
            raise ConfigError(f"The body is not {encoding}. Name its encoding, as in {CSV}; charset=cp1252.") from error

    def first_row(self) -> list[str]:
        """The cells of a CSV body's first line. Letters may be garbled, so it serves only to tell a header."""
        line = self.content[: 2**16].lstrip().partition(b"\n")[0].partition(b"\r")[0]
        return next(csv.reader([line.decode("utf-8-sig", "replace").replace("\0", "")]), [])


def records_in(body: Body, columns: Sequence[str]) -> list[Record]:
    """The rows of a JSON body. A row that is a list has the values of `columns`, in their order."""
    try:
        if body.media_type in JSON_LINES:
            content: Any = [json.loads(line) for line in body.content.splitlines() if line.strip()]
        else:
            content = json.loads(body.content)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"The body is not JSON: {error}. {_HOW}") from error

    rows = content
    if isinstance(content, dict):
        forms = [form for form in _FORMS if form in content]
        if len(forms) != 1:
            raise ConfigError(f"The body needs exactly one of the keys {', '.join(_FORMS)}. {_HOW}")
        if content.get("params"):
            raise ConfigError("The model takes no params. Leave them out.")
        rows = content[forms[0]]
        if isinstance(rows, dict) and forms == ["dataframe_split"]:
            columns = _names_in(rows.get("columns", columns))
            rows = rows.get("data")
        elif isinstance(rows, dict) and forms == ["inputs"]:
            columns = list(rows)
            rows = _transposed(rows)
    if not isinstance(rows, list):
        raise ConfigError(f"The body holds no list of rows. {_HOW}")
    return [row if isinstance(row, dict) else _named(row, number, columns) for number, row in enumerate(rows, 1)]


def images_in(body: Body) -> pa.Table:
    """The images of a body, as an image model's rows. It is one image, or JSON that holds each in base64."""
    extension = ".png"  # the inbox takes only files that are named as images, and reads each by its content
    if body.media_type.startswith("image/") or body.media_type == "application/x-image":
        records: list[Record] = [{}]
        contents = [body.content]
        extension = mimetypes.guess_extension(body.media_type) or extension
    elif body.is_json:
        records = records_in(body, [images.IMAGE])
        contents = [_decoded(record.get(images.IMAGE), number) for number, record in enumerate(records, 1)]
    else:
        raise MediaTypeError(
            f"This model takes images. Send one with a Content-Type such as image/png, "
            f"or {JSON} with each row's '{images.IMAGE}' in base64."
        )
    names = [_name_of(record, number, extension) for number, record in enumerate(records, 1)]
    return pa.table({images.PATH: pa.array(names, pa.string()), images.IMAGE: pa.array(contents, pa.large_binary())})


@lru_cache(64)  # parsing takes a tenth of a small request's time
def _parsed(content_type: str) -> tuple[str, Mapping[str, str]]:
    """The media type and the parameters in a `Content-Type`."""
    header = Message()
    header["Content-Type"] = content_type
    (media_type, _), *parameters = header.get_params() or [("", "")]
    return media_type.lower(), {name: str(value) for name, value in parameters}


def _names_in(columns: object) -> list[str]:
    if not isinstance(columns, list | tuple):
        raise ConfigError("dataframe_split needs a list of names as its 'columns'.")
    names = list(map(str, columns))
    if len(set(names)) < len(names):
        repeated = next(name for name, following in pairwise(sorted(names)) if name == following)
        raise ConfigError(f"Two columns are named '{repeated}'. Rename one.")
    return names


def _transposed(columns: Mapping[str, object]) -> list[Any]:
    """The rows of a table that is given by its columns. A single value counts as a column of one."""
    lists = {name: values if isinstance(values, list) else [values] for name, values in columns.items()}
    most = max(map(len, lists.values()), default=0)
    if short := [name for name, values in lists.items() if len(values) < most]:
        raise ConfigError(f"The column '{short[0]}' has fewer values than the others. Give null for a missing one.")
    return [list(row) for row in zip(*lists.values(), strict=True)]


def _named(row: object, number: int, columns: Sequence[str]) -> Record:
    values = row if isinstance(row, list) else [row]
    if len(values) != len(columns):
        raise ConfigError(
            f"Row {number} has {len(values)} values for the {len(columns)} columns {', '.join(columns[:30])}. {_HOW}"
        )
    return dict(zip(columns, values, strict=True))


def _name_of(record: Record, number: int, extension: str) -> str:
    """An image's `path`, which also names its file if it is hard."""
    name = record.get(images.PATH) or f"image-{number}{extension}"
    if not isinstance(name, str) or not name.isprintable() or len(PurePosixPath(name).name.encode()) > 200:
        raise ConfigError(
            f"Row {number} has no file's name in its column '{images.PATH}'. Correct it, or leave it out."
        )
    return name


def _decoded(text: object, number: int) -> bytes:
    with suppress(ValueError):
        if isinstance(text, str) and (content := base64.b64decode(text)):
            return content
    raise ConfigError(f"Row {number} has no image in its column '{images.IMAGE}'. Send the file in base64.")
