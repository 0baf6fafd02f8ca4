import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from framework.config import Composer
from framework.contracts import Trainer
from framework.errors import Interrupted
from framework.job import build_job
from framework.runner import train


def run_embedded(
    trainer: Trainer, storage_url: str | os.PathLike[str], run_name: str, settings: Mapping[str, Any]
) -> None:
    """Train as the command would with `settings`, around a trainer that wraps the program's own objects.

    Afterwards the trainer holds the final state, even if the run was finished before.
    After SIGTERM or SIGINT the run is saved and the program exits with the command's code.
    """
    config = Composer().settings({**settings, "storage.url": os.fspath(storage_url), "run.name": run_name})
    try:
        train(replace(build_job(config)[1], trainer=trainer), always_restores=True)
    except Interrupted as stop:
        raise SystemExit(stop.exit_code) from None
