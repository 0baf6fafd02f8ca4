"""Brings the columns of a job's Parquet files into one order. From there on they are known by position alone.

An index that pandas has saved is no column, since SageMaker's container reads the files through pandas.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from pyarrow import parquet

from framework.contracts import Source
from framework.core.errors import ConfigError
from framework.data.files import tagged_files
from framework.data.formats import archives
from framework.data.reader import UNREADABLE, is_unnamed_index


class Columns(NamedTuple):
    """A Parquet file's column names, in their order."""

    file: str
    """The file's name inside its channel."""
    names: Sequence[str]


def first_columns(channel: Source) -> Columns | None:
    """The columns of a channel's first Parquet file, or None if it has no such file."""
    for name, path in _local_files(channel).items():
        for schema in _schemas_in(path):
            return Columns(name, _without_index(schema))
    return None


def aligned(channel: Source, wanted: Columns, work: Path) -> str:
    """From where to read a channel, so that its Parquet files have the wanted columns in their order.

    That is the channel itself if they do. Otherwise it is a folder in `work`, with a reordered copy of each file that
    needs one, and links to the others.
    """
    paths = _local_files(channel)
    reordered = [name for name, path in paths.items() if _needs_copy(path, wanted)]
    if not reordered:
        return channel.place.url
    # Named by the files and their tags, so that no copy of an earlier attempt is read by mistake.
    tags = [(name, tag) for name, _, tag in tagged_files(channel)]
    version = repr([channel.place.url, wanted, tags])
    folder = work / sha256(version.encode()).hexdigest()[:16] / channel.place.name
    for name, path in paths.items():
        target = folder / name
        if target.exists():
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        if name in reordered:
            _copy(path, wanted.names, target)
        else:
            target.symlink_to(path)
    return str(folder)


def check_aligned(source: Source, wanted: Columns, *, may_have_more: bool) -> None:
    """Raise ConfigError if an input that is read as it lies has Parquet files whose columns would be mixed up.

    With `may_have_more`, further columns may follow the wanted ones.
    """
    for path in _local_files(source).values():
        if may_have_more and all(schema.names[: len(wanted.names)] == wanted.names for schema in _schemas_in(path)):
            continue
        if _needs_copy(path, wanted):
            raise ConfigError(
                f"{source.key}: {path} has an index, or its columns in another order than the training file "
                f"{wanted.file}. Save it with the same order, and with index=False."
            )


def _local_files(source: Source) -> dict[str, Path]:
    return {name: Path(file.path) for name, file, _ in tagged_files(source) if file.is_local}


def _needs_copy(path: Path, wanted: Columns) -> bool:
    """Whether our reader would find an index in a file, or another order. Other columns are refused."""
    needs_copy = False
    for schema in _schemas_in(path):
        if [name for name in schema.names if not is_unnamed_index(name)] != wanted.names:
            _check_names(path, _without_index(schema), wanted)
            needs_copy = True
    return needs_copy


def _check_names(path: Path, names: Sequence[str], wanted: Columns) -> None:
    if different := sorted(set(names) ^ set(wanted.names)):
        raise ConfigError(
            f"Only one of {path} and the training file {wanted.file} has the column '{different[0]}'. "
            "Give all Parquet files of the job the same columns."
        )
    if len(set(names)) < max(len(names), len(wanted.names)):
        raise ConfigError(f"{path} or the training file {wanted.file} has two columns of one name. Rename one.")


def _schemas_in(path: Path) -> list[pa.Schema]:
    """The schema of each Parquet table with rows that a file holds."""
    schemas = []
    with suppress(*UNREADABLE):  # if it should be Parquet, the reader will say what is wrong with it
        for table in _tables_in(path):
            schemas.append(table.schema_arrow)
    return schemas


def _tables_in(path: Path) -> Iterator[parquet.ParquetFile]:
    """The file, or each of those that it unpacks to, opened as Parquet. Those without rows are left out."""
    for plain in archives.unpacked(path):
        with parquet.ParquetFile(plain) as table:
            if table.metadata.num_rows:
                yield table


def _without_index(schema: pa.Schema) -> list[str]:
    index = (schema.pandas_metadata or {}).get("index_columns", ())
    return [name for name in schema.names if name not in index and not is_unnamed_index(name)]


def _copy(path: Path, names: Sequence[str], target: Path) -> None:
    """Copy these columns of a file. The target appears only once it is whole."""
    unfinished = target.with_name(f".{target.name}")
    try:
        schema = pa.schema(map(_schemas_in(path)[0].field, names))
        with parquet.ParquetWriter(unfinished, schema) as writer:
            for table in _tables_in(path):
                for batch in table.iter_batches():
                    writer.write_batch(batch.select(names))
    except UNREADABLE as error:
        raise ConfigError(
            f"Cannot copy {path} to reorder its columns: {error}. Save it with those of the first training file."
        ) from error
    unfinished.replace(target)
