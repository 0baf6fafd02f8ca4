"""Deals the files out to the workers, and brings them to agree on one schema. The driver sees only summaries."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from framework.contracts import Problem, Setup
from framework.data import labels, split
from framework.data.columns import Kind
from framework.data.dataset import Dataset, describe, identity_of, selected, with_sample
from framework.data.files import find_files, name_of
from framework.data.outline import Roles, outline
from framework.data.schema import Schema
from framework.errors import ConfigError
from framework.trainers.xgboost_dask.cluster import Cluster
from framework.trainers.xgboost_dask.share import Partition, Summary


class Loading:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup = replace(setup, data=with_sample(setup.data))
        if split.identity(setup.data).get("data.split") == "last":
            raise ConfigError("Partitions have no last rows. Use data.split=hash, or give data.valid.")
        self._inputs = {}
        for key, url in (("data.train", setup.data.train), ("data.valid", setup.data.valid)):
            if url:
                source = setup.source(url, key)
                paths = [file.path for file in find_files(source)]
                self._inputs[key] = Partition(source.place.url if source.place.is_local else url, key, paths)

    def load(
        self, cluster: Cluster, problem: Problem | None, base: Schema | None, class_count: int | None
    ) -> tuple[Dataset, str]:
        """The data set, with samples for rows, and a description of how the rows fell to the workers."""
        setup, data = self._setup, self._setup.data
        dealt = {key: _deal(whole, len(cluster), bool(data.group)) for key, whole in self._inputs.items()}
        found = cluster.on_each("read", [(setup, part, base, rank) for rank, part in enumerate(dealt["data.train"])])
        schema = outline(_agreed([roles for roles, _ in found]), problem, base, class_count)
        if not base:
            schema = _with_kinds(schema, [kinds for _, kinds in found])
        seen = cluster.on_all("convert", schema)
        if not base:
            categories = {name: sorted({v for each in seen for v in each[name]}) for name in schema.categories}
            schema = replace(schema, categories=categories)
        held_in = dealt.get("data.valid", dealt["data.train"])
        encoded = cluster.on_each("encode", [(schema, part if data.valid else None) for part in held_in])
        train, valid, unseen = zip(*encoded, strict=True)
        sizes = sum(side.rows for side in train), sum(side.rows for side in valid)
        split.check_sides(data, *sizes)

        def held_out() -> Iterator[pa.Table]:
            for part, side in zip(held_in, valid, strict=True):
                yield from selected(part.batches(setup), side.selection)

        identity = {"data.train": _digest(train)} | identity_of(schema, data)
        identity |= {"data.valid": _digest(valid)} if data.valid else {}
        samples = (max(sides, key=lambda side: side.rows).sample for sides in (train, valid))
        name = name_of(self._inputs["data.train"].source(setup))
        dataset = Dataset(
            name, schema, next(samples), next(samples) or None, identity, held_out if sizes[1] else None, sizes
        )
        describe(dataset, sum(unseen, Counter()))
        return dataset, ", ".join(f"{side.rows} rows {side.hash_sum:x}"[:-10] for side in train)


def _deal(whole: Partition, workers: int, has_groups: bool) -> list[Partition]:
    """Whole files where there are enough. A ranking group may span files, so then each worker looks at them all."""
    if len(whole.paths) >= workers and not has_groups:
        return [replace(whole, paths=whole.paths[rank::workers]) for rank in range(workers)]
    return [replace(whole, offset=rank, stride=workers) for rank in range(workers)]


def _agreed(roles: Sequence[Roles]) -> Roles:
    if different := sorted({name for each in roles for name in set(each.features) ^ set(roles[0].features)}):
        raise ConfigError(f"data.train: only some of the files have the column '{different[0]}'. Save them alike.")
    return replace(roles[0], label_values=labels.merged([value for each in roles for value in each.label_values]))


def _with_kinds(schema: Schema, kinds: Sequence[dict[str, Kind]]) -> Schema:
    """A column that is empty in one share passes for numbers there."""
    texts = [name for name in schema.columns if any(each[name] == "text" for each in kinds)]
    dates = [name for name in schema.columns if name not in texts and any(each[name] == "date" for each in kinds)]
    return replace(schema, categories=dict.fromkeys(texts, ()), dates=dates)


def _digest(sides: Sequence[Summary]) -> str:
    """A sum, so that it does not depend on how the rows are dealt out."""
    return f"{sum(side.hash_sum for side in sides) % 2**64:016x}"
