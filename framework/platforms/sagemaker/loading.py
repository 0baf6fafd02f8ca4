"""Has the hosts read their rows, and brings them to agree on one schema."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from framework.contracts import Problem, Setup
from framework.core.errors import ConfigError
from framework.data import thresholds
from framework.data.dataset import Dataset, completed, identity_of, reading_for, with_test
from framework.data.description import describe, warnings_about
from framework.data.examples import Part
from framework.data.files import in_order
from framework.data.held_out import HeldOut
from framework.data.schema import Schema
from framework.data.sides import is_split
from framework.data.spool import Spool
from framework.platforms.sagemaker import parquet, servable
from framework.platforms.sagemaker.channels import SIDES
from framework.platforms.sagemaker.shard import Summary
from framework.trainers.xgboost.collective import Collective
from framework.trainers.xgboost.gathering import joined_labels

log = logging.getLogger(__name__)


def load(
    hosts: Collective,
    setup: Setup,
    sharded: Collection[str],
    problem: Problem | None,
    base: Schema | None,
    class_count: int | None,
) -> tuple[Dataset, dict[str, Summary]]:
    """The data set, with samples for rows, and each host's share of the training rows, by rank."""
    data = reading_for(setup.data, base)
    if is_split(data) or data.split_by:
        raise ConfigError("On several hosts no rows are split off for validation. Give the job a validation channel.")
    if problem == "multiclass" and not (base or class_count):
        raise ConfigError("The hyperparameter num_class is missing. No host sees all labels, so set it.")
    wanted = _align_columns(hosts)
    if wanted and data.test:  # only the leader reads it
        data = replace(data, test=parquet.aligned(setup.source(data.test, "data.test"), wanted, setup.scratch))
    # With the number of classes given, a shard may well lack some of them.
    found = hosts.on_all("read", problem, base, 2 if problem == "binary" else class_count)
    schema = _agreed({host: each for host, each in zip(hosts.hosts, found, strict=True) if each}, base)

    train, valid, notes = zip(*hosts.on_all("encode", schema), strict=True)
    sides = {"train": train, "valid": valid} if data.valid else {"train": train}
    for side, summaries in sides.items():
        _check_channel(SIDES[side], dict(zip(hosts.hosts, summaries, strict=True)), side in sharded)
    held_out = Spool(setup.scratch)
    while batches := [batch for batch in hosts.on_all("next_held_out") if batch is not None]:
        for batch in batches:
            held_out.add(batch)

    counts = [np.sum([summary.class_counts for summary in side], axis=0) for side in (train, valid)]
    schema = thresholds.with_threshold(schema, setup.threshold, counts[1])
    dataset = Dataset(
        "train",
        schema,
        _sample(train),
        _sample(valid) if data.valid else None,
        {f"data.{side}": _digest(summaries) for side, summaries in sides.items()} | identity_of(schema, data),
        HeldOut.of_model(schema, held_out.__iter__) if data.valid else None,
        (sum(summary.rows for summary in train), sum(summary.rows for summary in valid)),
        lacks_index_0=not any(summary.has_index_0 for summary in train),
    )
    all_notes = set().union(*notes)
    dataset = with_test(dataset, replace(setup, data=data), all_notes, None)
    describe(dataset, warnings_about(dataset, Counter(), all_notes, counts))
    return dataset, dict(zip(hosts.hosts, train, strict=True))


def _align_columns(hosts: Collective) -> parquet.Columns | None:
    """Have all hosts order the columns of Parquet files as the channel's first file does, and return that order."""
    firsts = {columns.file: columns for columns in hosts.on_all("first_columns") if columns}
    if not firsts:
        return None
    wanted: parquet.Columns = firsts[in_order(firsts)[0]]
    hosts.on_all("align", wanted)
    return wanted


def _agreed(schemas: dict[str, Schema], base: Schema | None) -> Schema:
    """One schema from those that the hosts with training files have found."""
    if not schemas:
        raise ConfigError("No host has a file in the channel 'train'. Check the channel's S3 prefix.")
    (first_host, first), *_ = schemas.items()
    for host, schema in schemas.items():
        servable.check_columns([*schema.categories, *schema.dates], schema.transforms)
        servable.check_classes(schema.classes)
        if _outline(schema) != _outline(first):
            raise ConfigError(
                f"The hosts' training files differ: {first_host} has {_outline(first)}, "
                f"and {host} has {_outline(schema)}. Save all files alike."
            )
    merged = replace(
        first,
        width=max(schema.width or 0 for schema in schemas.values()) or None,
        weight=next((schema.weight for schema in schemas.values() if schema.weight), None),
    )
    empty = set(first.empty).intersection(*(schema.empty for schema in schemas.values()))
    return completed(merged, {}, list(empty), base, first.sparse)


def _outline(schema: Schema) -> str:
    """In words, what must be the same in every host's files."""
    features = "libsvm lines" if schema.sparse else f"{schema.width or len(schema.columns)} features"
    classes = f" and {len(schema.classes)} classes" if schema.classes else ""
    return f"{features}{' in groups' if schema.group else ''}{classes}"


def _check_channel(name: str, summaries: dict[str, Summary], is_sharded: bool) -> None:
    """Refuse a channel without rows, or whose copies differ, and warn of hosts that have nothing to do."""
    if not any(summary.rows for summary in summaries.values()):
        raise ConfigError(f"No host has a file in the channel '{name}'. Check the channel's S3 prefix.")
    if not is_sharded and len({summary.channel_digest for summary in summaries.values()}) > 1:
        raise ConfigError(
            f"The channel '{name}' is FullyReplicated, but the hosts have different rows in it. "
            "Start the job again while nothing writes to the channel, or make it ShardedByS3Key."
        )
    if idle := sorted(host for host, summary in summaries.items() if not summary.rows):
        log.warning(
            "The channel '%s' has no rows for %s. Divide it into at least as many files as there are hosts.",
            name,
            ", ".join(idle),
        )


def _sample(summaries: Sequence[Summary]) -> Part:
    """A few rows of each host, so that a label which the objective refuses shows before training."""
    samples = [summary.sample for summary in summaries]
    stack = sparse.vstack if sparse.issparse(samples[0].features) else np.vstack
    return replace(joined_labels(samples), features=stack([sample.features for sample in samples]))


def _digest(summaries: Sequence[Summary]) -> str:
    rows = sum(summary.rows for summary in summaries)
    return f"{rows} rows, {sum(summary.hash_sum for summary in summaries) % 2**64:016x}"
