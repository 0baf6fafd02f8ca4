"""A job's input channels as the `data` settings."""

import re
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any

from framework.contracts import Job, Source
from framework.core.errors import ConfigError
from framework.storage import Storage
from framework.tasks.serving.sagemaker.content_types import format_of

SIDES = {"train": "train", "valid": "validation"}
"""For each side of a run, the name of its channel."""

_FORMATS = ("csv", "libsvm", "parquet")


def data_settings(base: Path, channels: Mapping[str, Any], csv_weights: bool) -> dict[str, Any]:
    """The `data` section. `channels` is the content of `inputdataconfig.json`."""
    if "train" not in channels:
        raise ConfigError("The job has no channel named 'train'. Add one to its input data.")
    formats = {name: _format(name, channels[name]) for name in SIDES.values() if name in channels}
    is_table = formats["train"] != "libsvm"
    if not is_table:
        weight = _libsvm_weight(base / "input/data/train")
    elif csv_weights and formats["train"] == "csv":
        weight = "1"  # the second column
    else:
        weight = None
    return {
        **{side: str(_folder(base, name)) if name in formats else None for side, name in SIDES.items()},
        "format": formats["train"] if len(set(formats.values())) == 1 else None,
        "header": False,
        "label": "0" if is_table else None,
        "weight": weight,
    }


def with_columns_aligned(base: Path, data: Mapping[str, Any]) -> dict[str, Any]:
    """The `data` section, with folders in which all Parquet files have the first training file's order of columns."""
    if data["format"] not in ("parquet", None):
        return dict(data)
    from framework.platforms.sagemaker import parquet

    sources = {side: Source(Storage().open(data[side]), f"data.{side}") for side in SIDES if data[side]}
    wanted = parquet.first_columns(sources["train"])
    if not wanted:
        return dict(data)
    return {**data, **{side: parquet.aligned(each, wanted, base / "work/channels") for side, each in sources.items()}}


def check_columns_aligned(job: Job) -> None:
    """Raise ConfigError if an input that the command line has named holds Parquet files in another order."""
    data = job.data
    if data.header is not False or data.format not in ("parquet", None) or not data.train:
        return
    from framework.platforms.sagemaker import parquet

    urls = {"data.train": data.train, "data.valid": data.valid, "data.test": data.test}
    sources = [job.source(url, key) for key, url in urls.items() if url]
    if wanted := parquet.first_columns(sources[0]):
        for source in sources:
            # Only the training files' columns become features.
            parquet.check_aligned(source, wanted, may_have_more=source.key != "data.train")


def sharded_sides(channels: Mapping[str, Any]) -> list[str]:
    """The sides of which each host gets other files."""
    kinds = {side: channels.get(name, {}).get("S3DistributionType") for side, name in SIDES.items()}
    return [side for side, kind in kinds.items() if kind == "ShardedByS3Key"]


def _format(name: str, channel: Mapping[str, Any]) -> str:
    given = channel.get("ContentType")
    kind = format_of(given)
    if kind not in _FORMATS:
        raise ConfigError(f"The channel '{name}' has the content type '{given}'. Use one of: {', '.join(_FORMATS)}.")
    if (labels := re.search(r"label_size\s*=\s*(\w+)", given or "")) and labels[1] != "1":
        raise ConfigError(f"The channel '{name}' has the content type '{given}'. Give each row one label, first.")
    if channel.get("TrainingInputMode") == "Pipe":
        raise ConfigError(f"The channel '{name}' is in Pipe mode. Use File or FastFile.")
    return kind


def _folder(base: Path, name: str) -> Path:
    """The folder from which to read a channel.

    Our reader makes a column of a subfolder such as `year=2023`, which no request to an endpoint would have.
    So such a channel is read through links to its files, under names without the `=`.
    """
    channel = base / "input/data" / name
    files = [path.relative_to(channel) for path in _files_in(channel)]
    if not any("=" in str(file.parent) for file in files):
        return channel
    # Named by the files, so that no link of an earlier attempt is read by mistake.
    links = base / "work/channels" / sha256(repr([channel, *files]).encode()).hexdigest()[:16] / name
    for file in files:
        link = links / str(file.parent).replace("%", "%25").replace("=", "%3D") / file.name
        if not link.is_symlink():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(channel / file)
    return links


def _libsvm_weight(channel: Path) -> str | None:
    """The weight column of LIBSVM training files, or None. In those files a weight follows the label, as in `1:0.5`."""
    for path in _files_in(channel):
        with path.open("rb") as file:
            if re.search(rb"(?m)^[-+.\d]+:", file.read(2**16)):
                return "weight"
    return None


def _files_in(channel: Path) -> list[Path]:
    return sorted(filter(Path.is_file, channel.rglob("*")))
