from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from framework.config import Composer
from framework.contracts import Job, Trainer
from framework.job import build_job


def embedded_job(trainer: Trainer, storage_url: str, run_name: str, settings: Mapping[str, Any]) -> Job:
    """The job that the command line would build from `settings`, such as `{"retention": "best"}`, around a trainer
    that wraps the program's own objects."""
    config = Composer().settings({**settings, "storage.url": storage_url, "run.name": run_name})
    return replace(build_job(config)[1], trainer=trainer)
