"""The trainer around a `Session`. It imports nothing heavy, so checking settings stays quick."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from framework.contracts import Content, Plan, Setup, Snapshot, StepDone, Trainer
from framework.core.errors import ConfigError, require_extra

if TYPE_CHECKING:
    from framework.trainers.torch.session import Session


class SessionTrainer(Trainer):
    """A trainer that leaves all to the session which its `prepare` makes, on every rank."""

    session: Session | None = None

    def train(self, first_step: int, step_done: StepDone) -> None:
        with self._session.taking_part(step_done):
            self._session.run()

    def follow(self, setup: Setup) -> None:
        self.prepare(setup)
        with self._session.taking_part(None) as trains:
            if trains:
                self._session.run()

    def export(self, step: int) -> Mapping[str, Content | Path]:
        from framework.trainers.torch.seeds import random_state_kept

        with random_state_kept():  # whether a hook exports now must not change the model
            self._session.load_start()
            return self._session.export()

    def remember_step(self, step: int) -> None:
        self._session.keep_best()

    def snapshot(self, step: int) -> Snapshot:
        return self._session.snapshot()

    def restore(self, folder: Path) -> None:
        self._session.restore(folder)

    def close(self) -> None:
        if self.session:
            self.session.release_followers(sys.exception())

    @property
    def _session(self) -> Session:
        assert self.session
        return self.session


class ProgramTrainer(SessionTrainer):
    """The trainer of a program's own PyTorch or Lightning code. It is registered so that checkpoints can be named."""

    def prepare(self, setup: Setup) -> Plan:
        raise ConfigError("The trainer 'torch' has no model of its own. Call framework.embedded.torch.durable instead.")

    @classmethod
    def export_snapshot(cls, folder: Path) -> Mapping[str, Content | Path]:
        require_extra("A checkpoint of a PyTorch program", "torch", "torch", "safetensors")
        from framework.trainers.torch import exports

        return exports.of_snapshot(folder)


def is_first_process() -> bool:
    """Whether `torchrun` has made this process rank 0, or has not started it. It needs no process group."""
    return os.environ.get("RANK", "0") == "0"
