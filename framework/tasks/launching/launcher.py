"""Drives one of Hydra's launchers, and gets each job's outcome back."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from framework.config import hydra_section, sealing
from framework.config.explaining import explained
from framework.config.fingerprint import Fingerprint
from framework.core import signals
from framework.core.errors import ConfigError, FrameworkError, Interrupted
from framework.tasks.execution import Outcome
from framework.tasks.launching.stopping import StopFile, prepare_pool_process
from framework.tasks.launching.worker import JobFailedError, Returned, Work, Worker

_JOBLIB = "hydra_plugins.hydra_joblib_launcher."


class Launch(NamedTuple):
    """One job for a launcher."""

    overrides: Sequence[str]
    """In Hydra's grammar."""
    work: Work


class Launched(NamedTuple):
    """A job that has ended."""

    outcome: Outcome
    for_hydra: JobReturn


class LostJobError(FrameworkError):
    """A launched job has ended without an outcome, as when its process was killed. That says nothing about the job."""


class Launcher:
    """The launcher that a sweep's configuration chooses, with `worker` as its task function."""

    def __init__(self, config: DictConfig, context: HydraContext, worker: Worker) -> None:
        _refuse_secrets(config.hydra.launcher)
        self.is_parallel = hydra_section.has_own_launcher(config)
        self._config = config
        self._worker = worker
        with explained():
            self._hydras = Plugins.instance().instantiate_launcher(context, worker, config)
        self._is_joblib = type(self._hydras).__module__.startswith(_JOBLIB)
        if self._is_joblib:
            joblib: Any = self._hydras
            arguments = (os.getpid(), worker.keeps_output_clear)
            joblib.joblib = {**joblib.joblib, "initializer": prepare_pool_process, "initargs": arguments}

    def launch(self, jobs: Sequence[Launch], first_number: int) -> list[Launched]:
        """Run the jobs, numbered from `first_number`, and wait for all of them."""
        self._worker.works = {number: job.work for number, job in enumerate(jobs, first_number)}
        overrides = [job.overrides for job in jobs]
        if not self.is_parallel:
            return list(map(_ended, self._hydras.launch(overrides, first_number)))
        self._worker.fingerprints = dict(enumerate(map(self._fingerprint, overrides), first_number))
        with self._stoppable() as stop_file, sealing.passed_on():
            try:
                returns = self._hydras.launch(overrides, first_number)
            except Exception as error:
                failure = _lost(error) if stop_file.start_mark.exists() else _not_started(error)
                raise signals.received() or failure from error
        with suppress(OSError):
            stop_file.start_mark.unlink()
        return [_with_own_signal(_ended(returned)) for returned in returns]

    def close(self) -> None:
        """End joblib's processes. It would keep them for a later command, with this one's folder and environment."""
        if self._is_joblib and (pools := sys.modules.get("joblib.externals.loky.reusable_executor")):
            pool = pools._executor
            if pool:
                pool.terminate(kill_workers=True)

    def _fingerprint(self, overrides: Sequence[str]) -> Fingerprint:
        config = self._worker.loader.load_sweep_config(self._config, list(overrides))
        return Fingerprint.of(config, config.hydra.job)

    @contextmanager
    def _stoppable(self) -> Iterator[StopFile]:
        folder = Path(self._config.hydra.sweep.dir).absolute()
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(
                f"Cannot write to {folder}: {error.strerror}. Point hydra.sweep.dir elsewhere."
            ) from error
        self._worker.stop_file = StopFile(folder / f".{uuid4().hex}.stop")
        with self._worker.stop_file.written_on_signal():
            yield self._worker.stop_file


def _refuse_secrets(settings: DictConfig) -> None:
    """A launcher resolves its own settings, and writes them to its files."""
    sealing.remember_variables(settings)
    with explained():
        resolved = sealing.sealed("hydra.launcher", OmegaConf.to_container(settings, resolve=True))
    if sealing.is_sealed(settings) or sealing.is_sealed(resolved):
        raise ConfigError(
            "hydra.launcher holds a secret, which the launcher would write to its files. "
            "Export it before the command instead, since the jobs inherit the environment."
        )


def _ended(returned: JobReturn) -> Launched:
    value = returned._return_value  # the public property would print and raise a failure
    outcome = value.outcome if isinstance(value, Returned | JobFailedError) else Outcome.failed(_lost(value))
    return Launched(outcome, returned)


def _with_own_signal(job: Launched) -> Launched:
    """A job that the command has stopped got SIGTERM, but it is the command's signal that decides the exit code."""
    stop = signals.received()
    errors = [stop if stop and isinstance(error, Interrupted) else error for error in job.outcome.errors]
    return job._replace(outcome=replace(job.outcome, errors=tuple(errors)))


def _lost(error: BaseException) -> FrameworkError:
    return LostJobError(f"The launcher lost a job ({_in_brief(error)}). Run the same command again to go on.")


def _not_started(error: BaseException) -> FrameworkError:
    return ConfigError(f"hydra.launcher could not start a job ({_in_brief(error)}). Check its settings and its logs.")


def _in_brief(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"
