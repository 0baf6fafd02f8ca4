"""Writes hard examples for people to label, in a form that the inbox of `task=incremental` accepts afterwards."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import file_digest, sha256
from pathlib import Path, PurePosixPath

import pyarrow as pa
import pyarrow.compute as pc

from framework.contracts import Model
from framework.core.scratch import temporary_folder
from framework.data import images, numbers
from framework.data.columns import is_text
from framework.data.formats import libsvm
from framework.data.header import spelled_as
from framework.data.model import TableModel
from framework.data.writer import TableFile
from framework.storage import Store

log = logging.getLogger(__name__)


@contextmanager
def hard_rows(folder: Store, model: Model, decimal: str | None) -> Iterator[Callable[[pa.Table], None]]:
    """Yield a function that writes batches of hard examples to `folder`.

    Rows go to one file as they were read, before any transform, and with a column for the label. It is stored when the
    block ends. Images go to a file each. Names follow from the content, and a file that is there stays, since someone
    may have put labels in it. `decimal` is the value of `data.decimal`.
    """
    stored_decimal = model.schema.conventions.decimal if isinstance(model, TableModel) else None
    has_commas = (decimal or stored_decimal) == ","
    with temporary_folder() as scratch:
        file: TableFile | None = None

        def write(rows: pa.Table) -> None:
            nonlocal file
            if model.row_name == images.PATH:
                for name, content in zip(rows[images.PATH].to_pylist(), rows[images.IMAGE].to_pylist(), strict=True):
                    folder.put(f"{sha256(content).hexdigest()[:12]}-{PurePosixPath(name).name}", content)
            elif len(rows):
                label = model.label or "label"
                rows = spelled_as(rows, [label])
                if not file:
                    name = "hard.parquet" if libsvm.is_sparse(rows) else "hard.csv"
                    file = TableFile(Path(scratch, name), "task.hard")
                    _warn_of_missing_id(model, rows)
                if label not in rows.column_names:
                    rows = rows.append_column(label, pa.nulls(len(rows), pa.string()))
                file.write(_with_decimal_commas(rows) if has_commas else rows)

        yield write
        if file:
            file.close()
            with file.path.open("rb") as content:
                stored = folder / f"hard-{file_digest(content, 'sha256').hexdigest()[:12]}{file.path.suffix}"
            if stored.size() is None:
                stored.put("", file.path)


def _with_decimal_commas(rows: pa.Table) -> pa.Table:
    """The rows as `data.decimal=,` reads them. The reader has put points in, and `534.286` would become thousands."""
    columns = []
    for column in rows.columns:
        if is_text(column) or pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
            texts = column.cast(pa.string())
            has_point_alone = pc.and_not(numbers.is_written(texts), pc.match_substring(texts, ","))
            column = pc.if_else(has_point_alone, pc.replace_substring(texts, ".", ","), texts)
        columns.append(column)
    return pa.table(columns, rows.column_names)


def _warn_of_missing_id(model: Model, rows: pa.Table) -> None:
    if model.id and model.id not in spelled_as(rows, [model.id]).column_names:
        log.warning(
            "The hard rows have no column '%s', by which the inbox tells this model's rows apart. "
            "Add it to the rows that are scored.",
            model.id,
        )
