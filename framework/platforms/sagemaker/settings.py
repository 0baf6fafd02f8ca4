"""Turns SageMaker's files under `/opt/ml` into settings."""

import json
import logging
import os
import re
from pathlib import Path
from typing import Any

from framework.core.errors import ConfigError, DamageError, FrameworkError
from framework.platforms.sagemaker import hyperparameters
from framework.platforms.sagemaker.hook import write_outcome

log = logging.getLogger(__name__)

_FORMATS = ("csv", "libsvm", "parquet")


def settings() -> dict[str, Any]:
    """The settings for `platform=sagemaker`. If they are faulty, the reason is also written where SageMaker looks."""
    base = Path(os.environ.get("SAGEMAKER_BASE_DIR", "/opt/ml")).absolute()
    if not (base / "input/config").is_dir():
        raise ConfigError(f"platform=sagemaker finds no {base}/input/config. Set SAGEMAKER_BASE_DIR.")
    try:
        return _settings(base)
    except FrameworkError as error:
        write_outcome(base, error)  # there is no hook yet to do it
        raise


def _settings(base: Path) -> dict[str, Any]:
    hosts = _read(base, "resourceconfig").get("hosts", ())
    if len(hosts) > 1:
        raise ConfigError(
            f"This job has {len(hosts)} hosts, and platform=sagemaker trains on one. "
            "Set the instance count to 1, or use trainer=xgboost_dask on a cluster."
        )
    job = hyperparameters.read(_read(base, "hyperparameters"))
    mirrored = _read(base, "checkpointconfig").get("LocalPath")
    earlier, done = _earlier_checkpoint(Path(mirrored)) if mirrored else (None, 0)
    data = _data(base, job.has_weights)
    hooks: dict[str, Any] = {
        "sagemaker": {"type": "sagemaker", "folder": str(base), "first_round": done, "keep_current": job.keeps_current},
        "early_stopping": {"patience": job.patience if data["valid"] else None},
    }
    if job.s3_output and (name := os.environ.get("TRAINING_JOB_NAME")):
        destination = f"{job.s3_output.rstrip('/')}/{name}/output/intermediate"
        hooks["intermediate"] = {"type": "sync", "folder": f"{base}/output/intermediate", "destination": destination}
    return {
        "data": data,
        "trainer": {"rounds": max(job.rounds - done, 0), "params": job.params, "base_model": earlier},
        "monitor": {"metric": job.monitored if data["valid"] else None},
        "storage": {"url": mirrored or str(base / "runs"), "mirrored": bool(mirrored)},
        "run": {"work_dir": str(base / "work")},
        "hooks": hooks,
    }


def _read(base: Path, name: str) -> dict[str, Any]:
    """The content of `input/config/<name>.json`, which is empty if the file is absent."""
    path = base / f"input/config/{name}.json"
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (OSError, ValueError, TypeError) as error:
        raise ConfigError(f"{path} is not a JSON object: {error}. Correct the file.") from error


def _data(base: Path, has_weights: bool) -> dict[str, Any]:
    """The `data` section, from the job's input channels."""
    channels = _read(base, "inputdataconfig")
    if "train" not in channels:
        raise ConfigError("The job has no channel named 'train'. Add one to its input data.")
    formats = {name: _format(name, channels[name]) for name in ("train", "validation") if name in channels}
    is_table = formats["train"] != "libsvm"
    if not is_table:
        weight = _libsvm_weight(base)
    elif has_weights and formats["train"] == "csv":
        weight = "1"  # the second column
    else:
        weight = None
    return {
        "train": f"{base}/input/data/train",
        "valid": f"{base}/input/data/validation" if "validation" in formats else None,
        "format": formats["train"] if len(set(formats.values())) == 1 else None,
        "header": False,
        "label": "0" if is_table else None,
        "weight": weight,
    }


def _libsvm_weight(base: Path) -> str | None:
    """The weight column of LIBSVM training files, or None. In those files a weight follows the label, as in `1:0.5`."""
    for path in filter(Path.is_file, (base / "input/data/train").rglob("*")):
        with path.open("rb") as file:
            if re.search(rb"(?m)^[-+.\d]+:", file.read(2**16)):
                return "weight"
    return None


def _format(name: str, channel: dict[str, Any]) -> str:
    """The file format that a channel's content type stands for."""
    given = channel.get("ContentType") or "libsvm"
    kind = given.partition(";")[0].strip().lower().rpartition("/")[2].removeprefix("x-")
    if kind not in _FORMATS:
        raise ConfigError(f"The channel '{name}' has the content type '{given}'. Use one of: {', '.join(_FORMATS)}.")
    if channel.get("TrainingInputMode") == "Pipe":
        raise ConfigError(f"The channel '{name}' is in Pipe mode. Use File or FastFile.")
    return kind


def _earlier_checkpoint(folder: Path) -> tuple[str | None, int]:
    """The newest valid checkpoint that the built-in algorithm left, and its rounds."""
    matches = (re.fullmatch(r"xgboost-checkpoint\.(\d+)", path.name) for path in folder.glob("xgboost-checkpoint.*"))
    files = [folder / match[0] for match in sorted(filter(None, matches), key=lambda match: -int(match[1]))]
    for file in files:
        from framework.trainers.xgboost.model import OldFormatError, load_booster

        try:
            return str(file), load_booster(file).num_boosted_rounds()
        except OldFormatError:
            raise
        except ConfigError:
            log.warning("%s is damaged. Falling back past it.", file.name)
    if files:
        raise DamageError(f"Every xgboost-checkpoint file in {folder} is damaged. Remove them to start again.")
    return None, 0
