"""The part of an ONNX graph that turns the raw columns into features, as `Schema.encode` does."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np

from framework.data import numbers
from framework.data.portable import CannotExportError
from framework.data.schema import Schema
from framework.models.exporting import rules
from framework.models.exporting.graph import ML, Graph

UNNAMED = "features"
"""The one input of a model whose features have no names."""

_DECIMAL = re.compile(r"(-?\d+)(?:\.(\d+))?", re.ASCII)
_MOST_DECIMALS = 6


def add_features(graph: Graph, schema: Schema) -> str:
    """Declare the inputs, and return the float32 matrix of features."""
    missing = rules.missing_numbers(schema)
    if schema.width:
        return _without(graph, graph.input(UNNAMED, np.float32, schema.width), missing, np.float32)
    features = []
    for name in schema.columns:
        match schema.kind_of(name):
            case "text":
                features.append(_codes(graph, schema, name))
            case "date":
                features += _date_features(graph, schema, name)
            case "number":
                features.append(_without(graph, graph.input(name, np.float32), missing, np.float32))
    return graph.add("Concat", *features, axis=1)


def _without(graph: Graph, values: str, missing: Sequence[float], dtype: type, compared: str | None = None) -> str:
    """The values, with NaN wherever they, or those `compared` in their place, are among the missing ones."""
    for value in missing:
        is_missing = graph.add("Equal", compared or values, graph.constant(value, dtype))
        values = graph.add("Where", is_missing, graph.constant(np.nan, dtype), values)
    return values


def _codes(graph: Graph, schema: Schema, name: str) -> str:
    """A column of categories as codes, with NaN for one that is empty, missing or unseen."""
    texts = list(dict.fromkeys(text for known in schema.categories[name] for text in _spellings(known)))
    known = {text: code for text, code in zip(texts, rules.codes(schema, name, texts), strict=True) if code >= 0}

    def lookup(cells: str, codes: dict[str, float]) -> str:
        codes = codes or {"": np.nan}  # the operator needs a key
        keys, values = list(codes), list(codes.values())
        return graph.add(
            "LabelEncoder", cells, domain=ML, keys_strings=keys, values_floats=values, default_float=np.nan
        )

    cells = graph.input(name, object)
    # A word such as NA can be a category, but with spaces around it, it is missing all the same.
    words = {word: known.pop(word) for word in numbers.MISSING_WORDS if word in known}
    found = lookup(_trimmed(graph, cells), known)
    return graph.add("Where", graph.add("IsNaN", found), lookup(cells, words), found) if words else found


def _spellings(category: str) -> Iterator[str]:
    """Texts that may stand for a category. ONNX can only look texts up, so each needs an entry."""
    yield category
    yield unicodedata.normalize("NFD", category)
    if number := _DECIMAL.fullmatch(category):
        whole, fraction = number[1], (number[2] or "").rstrip("0")
        for decimals in range(len(fraction), _MOST_DECIMALS + 1):
            yield f"{whole}.{fraction.ljust(decimals, '0')}" if decimals else whole


def _trimmed(graph: Graph, cells: str) -> str:
    """Texts without the spaces around them. ONNX has no operator for that, but a split into one piece does it."""
    # Blank texts have no piece. So that the axis of pieces is never empty, one more text goes along.
    padded = graph.add("Concat", graph.reshape(cells, -1), graph.constant(["-"], object), axis=0)
    pieces = graph.add("StringSplit", padded, outputs=2, maxsplit=0)
    return graph.add("Slice", pieces, graph.constant([0], np.int64), graph.constant([-1], np.int64))


def _date_features(graph: Graph, schema: Schema, name: str) -> list[str]:
    """The features of a column of seconds since 1970. Those are float64, since a float32 is off by up to a minute."""
    style = rules.style_of(schema, name)
    if not style.zone and style.offsets:
        raise CannotExportError(
            f"The column '{name}' had times with several offsets ({', '.join(style.offsets)}), each on its own clock, "
            "and ONNX takes seconds alone. Train with data.timezone=<zone>, or use task.to=mlflow."
        )
    if not style.zone and schema.conventions.timezone:
        raise CannotExportError(f"The column '{name}' had no zone in training. Remove data.timezone.")
    moments = graph.input(name, np.float64)
    offsets = _offsets(graph, moments, style.zone or "UTC")
    zoned, unzoned = rules.missing_dates(schema, name)
    moments = _without(graph, moments, unzoned, np.float64, compared=graph.add("Add", moments, offsets))
    moments = _without(graph, moments, zoned, np.float64)
    parts = _calendar(graph, graph.add("Add", moments, offsets))
    return [graph.cast(part, np.float32) for part in (moments, *parts)]


def _offsets(graph: Graph, moments: str, zone: str) -> str:
    """A zone's offset at each moment, found by a binary search among its changes."""
    changes, offsets = rules.zone_table(zone)
    steps = math.ceil(math.log2(len(offsets)))
    starts = graph.constant([-np.inf, *changes, *[np.inf] * (2**steps - len(offsets))], np.float64)
    position = graph.constant(0, np.int64)
    for step in reversed(range(steps)):
        later = graph.add("Add", position, graph.constant(2**step, np.int64))
        has_begun = graph.add("GreaterOrEqual", moments, graph.add("Gather", starts, later))
        position = graph.add("Where", has_begun, later, position)
    return graph.add("Gather", graph.constant(offsets, np.float64), position)


def _calendar(graph: Graph, clocks: str) -> list[str]:
    """The month, day, weekday and hour that a clock shows. All are worked out in floats, so NaN stays NaN."""

    def apply(operator: str, value: str, number: float) -> str:
        return graph.add(operator, value, graph.constant(number, np.float64))

    def divided(value: str, by: int) -> tuple[str, str]:
        whole = graph.add("Floor", apply("Div", value, by))
        return whole, graph.add("Sub", value, apply("Mul", whole, by))

    def within(day: str, parts: int, length: int, lead: int) -> tuple[str, str]:
        """The part that a day falls in and its day in that, where `parts` of them share `length` days evenly."""
        part, rest = divided(apply("Add", apply("Mul", day, parts), lead), length)
        return part, divided(rest, parts)[0]

    days, seconds = divided(clocks, 86400)
    _, weekday = divided(apply("Add", days, 3), 7)  # 1970 began on a Thursday
    # Counted from 1 March of the year 0, each leap day comes last in its year and century.
    _, day_of_century = within(apply("Add", days, 719_468), parts=4, length=146_097, lead=3)
    _, day_of_year = within(day_of_century, parts=4, length=1461, lead=3)
    months_since_march, day_of_month = within(day_of_year, parts=5, length=153, lead=2)
    _, month = divided(apply("Add", months_since_march, 2), 12)
    return [apply("Add", month, 1), apply("Add", day_of_month, 1), weekday, apply("Div", seconds, 3600)]
