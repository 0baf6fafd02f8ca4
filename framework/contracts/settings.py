"""The sections of the configuration that are plain values. The rest are components, which the registry builds."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt, StrictBool

from framework.core.annotations import InputUrl, OutputPath
from framework.core.errors import ConfigError

Names = Annotated[Sequence[str], BeforeValidator(lambda value: _listed(value))]
"""A list of names in which a single name, or null, will do."""

_NOT_A_FOLDER_NAME = re.compile(r"[/\\\x00-\x1f]|^\.{0,2}$")


def _listed(value: object) -> object:
    if value is None:
        return ()  # as if it were not set, which an empty list is not
    return value if isinstance(value, list | tuple) else [value]


def check_folder_name(key: str, name: str) -> None:
    if _NOT_A_FOLDER_NAME.search(name) or len(name.encode()) > 200:
        raise ConfigError(f"{key} is {name!r}, but it names one folder: use up to 200 bytes and no slashes.")


@dataclass(frozen=True)
class RunSettings:
    name: str | None = None
    work_dir: OutputPath = Path(".framework")
    output_dir: OutputPath | None = None

    def __post_init__(self) -> None:
        if self.name == "models":
            raise ConfigError("run.name cannot be 'models', which is reserved for the model registry. Choose another.")
        if self.name is not None:
            check_folder_name("run.name", self.name)


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read an input where its files do not say. Most files need none of these."""

    format: Literal["csv", "tsv", "parquet", "libsvm", "jsonl", "xlsx"] | None = None
    encoding: Annotated[str, AfterValidator(lambda name: _encoding(name))] | None = None
    delimiter: Annotated[str, AfterValidator(lambda text: _delimiter(text))] | None = None
    decimal: Literal[".", ","] | None = None
    header: StrictBool | PositiveInt = True
    sheet: str | None = None
    day_first: bool | None = None
    timezone: Annotated[str, AfterValidator(lambda name: _timezone(name))] | None = None
    missing: Names = ()
    literal_columns: Names = ()
    text_columns: Names = ()
    ragged_rows: Literal["refuse", "skip"] = "refuse"
    repeated_names: Literal["refuse", "number"] = "refuse"


def _delimiter(text: str) -> str:
    if len(text) != 1 and text != "whitespace":
        raise ValueError("it should be one character, or the word whitespace")
    return text


def _timezone(name: str) -> str:
    if not re.fullmatch(r"UTC|[-+]\d\d:\d\d", name) and name not in available_timezones():
        raise ValueError("this machine knows no such zone. Try UTC, +05:30 or a name such as Europe/Paris")
    return name


def _encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError("Python knows no such encoding. Try utf-8, utf-16 or cp1252") from None


@dataclass(frozen=True)
class DataSettings(Reading):
    train: InputUrl | None = None
    valid: InputUrl | None = None
    label: str | None = None
    problem: Literal["classification", "regression"] | None = None
    drop: Names = ()
    weight: str | None = None
    group: str | None = None
    valid_fraction: Annotated[float, Field(ge=0, lt=1)] = 0.2
    split: Literal["hash", "last"] = "hash"
    seed: NonNegativeInt = 0
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ModelSettings:
    name: str | None = None

    def __post_init__(self) -> None:
        if self.name is not None:
            check_folder_name("model.name", self.name)


@dataclass(frozen=True)
class MonitorSettings:
    metric: str | None = None
    mode: Literal["min", "max"] | None = None
