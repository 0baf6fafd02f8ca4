"""One worker's share of the rows, and its copy of the model. All of this runs on the worker."""

import asyncio
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from distributed import get_worker
from numpy.typing import NDArray

from framework.contracts import Setup, Source
from framework.core.errors import ConfigError
from framework.data import sides, split
from framework.data.columns import Kind, as_text, kind_of, require
from framework.data.dates import DateStyle
from framework.data.description import class_counts
from framework.data.examples import Examples, Part
from framework.data.formats import libsvm
from framework.data.header import spelled_as
from framework.data.held_out import held_rows
from framework.data.other_inputs import read_valid
from framework.data.outline import MOST_CLASSES, Roles, assign_roles
from framework.data.reader import naming, read_batches
from framework.data.schema import Schema
from framework.data.spool import Spool
from framework.trainers.xgboost import boosting
from framework.trainers.xgboost.library import xgboost
from framework.trainers.xgboost.margins import Margins
from framework.trainers.xgboost.trainer import saved


@dataclass(frozen=True)
class Partition:
    """Some of an input's files, and of their rows every `stride`-th, or every `stride`-th group."""

    url: str
    key: str
    paths: Sequence[str]
    offset: int = 0
    stride: int = 1

    def source(self, setup: Setup) -> Source:
        return setup.source(self.url, self.key)

    def batches(self, setup: Setup) -> Iterator[pa.Table]:
        source = self.source(setup)
        group = setup.data.group
        for batch in read_batches(source, [replace(source.place, path=path) for path in self.paths]):
            if libsvm.is_sparse(batch):
                raise ConfigError("trainer=xgboost_dask reads tables, not libsvm. Convert the data to Parquet.")
            if group:
                batch = spelled_as(batch, [group])
                require(batch, group, "data.group")
            numbers = split.of_text(*as_text(batch, group)) if group else np.arange(len(batch))
            yield batch.filter(numbers % self.stride == self.offset) if self.stride > 1 else batch


@dataclass(frozen=True)
class Summary:
    """What the driver learns about a share's training rows, or its validation rows."""

    sample: Part
    rows: int
    hash_sum: int
    order: int
    """A hash that also covers the order of the rows."""
    class_counts: NDArray[np.intp]


@dataclass(frozen=True)
class ColumnSummary:
    """What a share's training rows show about the columns."""

    categories: dict[str, list[str]]
    dates: dict[str, DateStyle]
    empty: list[str]


class Share:
    """One worker's rows and booster. The driver calls the methods in the order in which they stand here."""

    def __init__(self, threads: int, folder: Path) -> None:
        self._threads = threads
        self._folder = folder
        self._ring = ExitStack()

    def read(self, setup: Setup, partition: Partition, base: Schema | None, rank: int) -> tuple[Roles, dict[str, Kind]]:
        """Read the partition, and report the roles and kinds of its columns."""
        self._setup = setup
        self._rank = rank
        self._spool = Spool(self._folder)
        source = partition.source(setup)
        with naming(source):
            batches = partition.batches(setup)
            self._main = Examples(source, self._spool.keeping(batches) if sides.is_split(setup.data) else batches)
            roles = assign_roles(self._main, setup.data, base)
            kinds = {name: kind_of(self._main.table, name) for name in ([] if base else roles.features)}
        return replace(roles, label_values=roles.label_values[: MOST_CLASSES + 1]), kinds

    def convert(self, schema: Schema) -> int:
        """Convert the columns to the agreed kinds. Returns the number of rows."""
        with naming(self._main.source):
            self._main.convert(schema, infer_types=False)
        return len(self._main.hashes)

    def texts(self) -> dict[str, list[str]]:
        """Each text column's distinct values."""
        return self._main.texts

    def keep_columns(self, names: Sequence[str]) -> None:
        self._main.keep_columns(names)

    def keys(self) -> sides.Keys:
        return self._main.keys

    def divide(self, chosen: sides.Sides | None) -> ColumnSummary:
        """Take the driver's split of these rows, or else make it, and report on the training rows."""
        main = self._main
        self._sides = chosen or sides.sides_of(self._setup.data, main.keys)
        return ColumnSummary(main.categories(self._sides.train), main.dates, main.empty_columns(self._sides.train))

    def encode(self, schema: Schema, valid: Partition | None) -> tuple[Summary, Summary, Counter[str], set[str]]:
        """Make the features. Returns both sides' summaries, the counts of unseen categories, and notes for the user."""
        main = self._main
        held = self._sides.valid
        unseen = Counter[str]()
        self._schema = schema
        self._train, self._valid = main.parts(schema, unseen, self._sides.train, held)
        other = main
        if valid:
            other = read_valid(valid.source(self._setup), self._spool.keeping(valid.batches(self._setup)), schema)
            held = np.ones(len(other.hashes), bool)
            [self._valid] = other.parts(schema, unseen, held)
        self._held_out = held_rows(self._spool, other.among_all_rows(held), schema)
        del self._main, self._spool
        summaries = _summary(main, self._train, schema), _summary(other, self._valid, schema)
        return *summaries, unseen, main.notes | other.notes

    def next_held_out(self) -> pa.Table | None:
        """The next batch of the validation rows as they were read, or None after the last."""
        return next(self._held_out, None)

    def labelled_rows(self, side: str) -> Part:
        """The rows of `train` or `valid`, without their features."""
        return replace(self._train if side == "train" else self._valid, features=None)

    def start(
        self,
        ring: Mapping[str, Any],
        params: Mapping[str, Any],
        model: bytes | None,
        on_train: bool,
        stored: Margins | None,
        first_round: boosting.FirstRound | None,
    ) -> None:
        """Join the other workers through XGBoost's tracker, and build the booster."""
        data = self._setup.data
        self._ring.enter_context(xgboost.collective.CommunicatorContext(**ring, dmlc_task_id=f"{self._rank:06}"))
        valid = self._valid if data.valid or sides.is_split(data) else None
        params = {"nthread": self._threads, **params}
        matrices = boosting.matrices_of(params, self._schema, self._train, valid)
        self._boosting = boosting.start(params, model, matrices, on_train, stored, first_round)
        del self._train, self._valid

    def predictions(self, name: str, as_margins: bool) -> NDArray[np.float32]:
        return self._boosting.predictions(name, as_margins)

    def run_round(self, number: int, rate: float | None, gradients: boosting.Gradients | None) -> dict[str, float]:
        return self._boosting.run_round(number, rate, gradients)

    def saved(self, rounds: slice | None) -> bytes:
        return saved(self._boosting.booster, rounds)

    def margins(self) -> Margins:
        return self._boosting.margins()

    def stop(self) -> None:
        self._ring.close()


def _summary(examples: Examples, part: Part, schema: Schema) -> Summary:
    hashes = examples.full_hashes()
    return Summary(part.sample(), len(part), int(hashes.sum()), zlib.crc32(hashes.data), class_counts(schema, part))


class ShareActor:
    """The Dask actor that runs a share's methods on a thread of its own.

    XGBoost's communicator belongs to a thread. Each share has its own, so two runs can use one cluster.
    """

    def __init__(self) -> None:
        worker = get_worker()
        self._share = Share(worker.state.nthreads, Path(worker.local_directory))
        self._thread = ThreadPoolExecutor(1)

    async def call(self, method: str, *arguments: Any) -> Any:
        return await asyncio.wrap_future(self._thread.submit(getattr(self._share, method), *arguments))
