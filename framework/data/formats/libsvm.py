"""The libsvm format. Rows stay sparse: as in XGBoost, a feature that a line leaves out is missing, not zero."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from framework.core.errors import ConfigError
from framework.data.errors import FileFormatError
from framework.data.marks import UNTYPED

LABEL = "label"
GROUP = "qid"
WEIGHT = "weight"
HIGHEST_INDEX = 5_000_000
"""Learners keep some hundred bytes for every index up to the highest, whether or not it occurs."""
_INDICES = "libsvm:indices"
_VALUES = "libsvm:values"
_BLOCK_BYTES = 2**23
_LINE = r"^(?P<label>[^\s:]*)(?:^|\s+|$)(?:qid:(?P<qid>\S+)\s*)?(?P<pairs>(?:\d+:[^\s:]+(?:\s+|$))*)$"


def is_libsvm(first_line: bytes) -> bool:
    return bool(re.match(rb"[^\s,]+(\s+qid:\S+)?\s+\d+:[-+.\deE]+(\s|$)", first_line))


def is_sparse(rows: pa.Table) -> bool:
    """Whether these rows came from a libsvm file, and so hold lists of indices and values."""
    return _INDICES in rows.column_names


def read(path: Path, has_weights: bool) -> Iterator[pa.Table]:
    """The file's rows in batches.

    With `has_weights`, a line may begin `<label>:<weight>`, which otherwise reads as a row without a label.
    """
    done = 0
    with path.open(encoding="utf-8-sig") as file:
        while lines := file.readlines(_BLOCK_BYTES):
            yield _parse(lines, done, has_weights)
            done += len(lines)
    if not done:
        raise ValueError("it is empty")


def matrix(rows: pa.Table, width: int | None = None) -> Any:
    """The features as a SciPy CSR matrix. Those beyond `width` are left out."""
    from scipy.sparse import csr_matrix

    starts = np.concatenate([[0], np.cumsum(pc.list_value_length(rows[_INDICES]).to_numpy())])
    indices, values = (pc.list_flatten(rows[name]).to_numpy().copy() for name in (_INDICES, _VALUES))
    found = int(indices.max(initial=0)) + 1
    if width is None and found - 1 > HIGHEST_INDEX:
        raise ConfigError(
            f"The data has the feature index {found - 1:,}, and the limit is {HIGHEST_INDEX:,}. "
            "Number the features without large gaps, or hash them into a smaller range."
        )
    features = csr_matrix((values, indices, starts), shape=(len(rows), max(found, width or 0)))
    features.sort_indices()
    return features[:, :width] if width and found > width else features


def count_beyond(rows: pa.Table, width: int) -> int:
    """How many values belong to features that a model of this width lacks."""
    return int(pc.sum(pc.greater_equal(pc.list_flatten(rows[_INDICES]), width), min_count=0).as_py())


def _parse(lines: list[str], lines_before: int, has_weights: bool) -> pa.Table:
    """Lines as a table of label, query id, feature indices, feature values and perhaps weight."""
    text = pc.utf8_trim_whitespace(pc.replace_substring_regex(pa.array(lines), "#.*", ""))
    weights = pc.extract_regex(text, r"^[^\s:]+:(?P<weight>\S+)").filter(pc.not_equal(text, ""))
    if has_weights:
        text = pc.replace_substring_regex(text, r"^([^\s:]+):\S+", r"\1")
    elif 0 < weights.null_count < len(weights):
        raise FileFormatError(
            "only some lines begin with a plain label. If the others have weights, set data.weight=weight"
        )
    fields = pc.extract_regex(text, _LINE)
    if fields.null_count:
        number = lines_before + pc.index(fields.is_null(), True).as_py() + 1
        raise ValueError(f"line {number} is not of the form '<label> <index>:<value> ...'")
    fields = fields.filter(pc.not_equal(text, ""))
    label, group, pairs = (_or_null(fields.field(name)) for name in ("label", "qid", "pairs"))
    pairs = pc.utf8_split_whitespace(pairs)
    halves = pc.split_pattern(pc.list_flatten(pairs), ":")
    starts = np.concatenate([[0], np.cumsum(pc.list_value_length(pairs).fill_null(0).to_numpy())])
    indices = pc.list_element(halves, 0).cast(pa.int32())
    values = pc.list_element(halves, 1).cast(pa.float32())
    if pc.any(pc.is_inf(values)).as_py():
        raise ValueError("it holds an infinite value")
    lists = [pa.ListArray.from_arrays(starts, column) for column in (indices, values)]
    schema = [pa.field(name, pa.string(), metadata={UNTYPED: b""}) for name in (LABEL, GROUP)]
    schema += [pa.field(name, column.type) for name, column in zip((_INDICES, _VALUES), lists, strict=True)]
    table = pa.Table.from_arrays([label, group, *lists], schema=pa.schema(schema))
    if not has_weights:
        return table
    return table.append_column(WEIGHT, pc.struct_field(weights, 0).fill_null("1").cast(pa.float32()))


def _or_null(text: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(text, ""), None, pc.utf8_trim_whitespace(text))
