from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from framework.contracts.hook import Hook
from framework.contracts.learning import Miner
from framework.contracts.model import Source
from framework.contracts.publishing import Gate, Publisher
from framework.contracts.retention import RetentionPolicy
from framework.contracts.settings import DataSettings, ModelSettings, MonitorSettings, RunSettings
from framework.contracts.trainer import Trainer
from framework.core import urls
from framework.storage import Storage


@dataclass(frozen=True)
class Job:
    """One command's settings, checked and built."""

    config: Mapping[str, Any]
    """The resolved configuration as plain values. It holds secrets."""
    run: RunSettings
    data: DataSettings
    model: ModelSettings
    monitor: MonitorSettings
    storage: Storage
    trainer: Trainer
    retention: RetentionPolicy
    hooks: Mapping[str, Hook]
    publishers: Mapping[str, Publisher]
    gate: Gate
    miner: Miner | None
    sweep: Counter[str] | None = None
    """In a sweep, the runs that its jobs have taken so far."""

    def source(self, url: str, key: str) -> Source:
        urls.check_spelling(url, key)
        return Source(self.storage.open(url, self.data.options), key, self.data)


class Task(ABC):
    """What a command does. The constructor's signature is its YAML schema."""

    format: Literal["table", "json"] = "table"
    reports_success = False
    """If set, the task calls the hooks' `after_task` itself, unless it fails."""

    @abstractmethod
    def run(self, job: Job) -> Any:
        """Do the work and return its result as JSON values, which `task.format=json` prints."""

    def show(self, result: Any) -> None:  # noqa: B027
        """Print the result for people."""
