"""Hands a command to Hydra, which calls its callbacks and, for a sweep, its sweeper."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, run_job
from hydra.errors import HydraException
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from framework.config import hydra_section
from framework.config.command import Command, Composed
from framework.config.explaining import explained
from framework.core import scratch
from framework.core.errors import ConfigError
from framework.tasks.execution import Outcome
from framework.tasks.launching.launcher import Launcher
from framework.tasks.launching.worker import JobFailedError, Work, Worker, attempted

Batch = Callable[[Launcher, Sequence[Sequence[str]], int], Sequence[JobReturn]]
"""Runs the jobs that a sweeper asks for. It gets the launcher, each job's overrides, and the first job's number."""


def run(command: Command, work: Work) -> Outcome:
    """Run a command of one job. Callbacks get the task's JSON result as the job's return value."""
    loader = command.loader
    outcomes: list[Outcome] = []

    def task_function(config: DictConfig) -> Any:
        outcomes.append(attempted(work, lambda: Composed.of(config, loader)))
        if outcomes[0].errors:
            raise JobFailedError(outcomes[0])
        return outcomes[0].result

    config = loader.load_configuration(loader.name, [*command.for_hydra, *command.only_job()], RunMode.RUN)
    config.hydra.job.num = 0
    config.hydra.job.id = "0"
    with _explained("hydra.run.dir"):
        callbacks = Callbacks(config)
        callbacks.on_run_start(config=config, config_name=loader.name)
        returned = run_job(task_function, config, "hydra.run.dir", None, HydraContext(loader, callbacks), False)
        callbacks.on_run_end(config=config, config_name=loader.name, job_return=returned)
    return outcomes[0]


def sweep(command: Command, batch: Batch, worker: Worker) -> None:
    """Have the command's sweeper choose the jobs, and `batch` run them."""
    loader = command.loader
    config = loader.load_configuration(loader.name, [*command.for_hydra, *command.overrides], RunMode.MULTIRUN)
    with ExitStack() as stack, _explained("hydra.sweep.dir"):
        if config.hydra.sweep.dir == hydra_section.UNWANTED_FOLDER:
            # The basic sweeper stores its settings in any case, and its launcher makes a folder for each job.
            config.hydra.sweep.dir = str(stack.enter_context(scratch.temporary_folder()))
            config.hydra.overrides.hydra.append(f"hydra.sweep.subdir={hydra_section.UNWANTED_FOLDER}")
        callbacks = Callbacks(config)
        context = HydraContext(loader, callbacks)
        launcher = stack.enter_context(closing(Launcher(config, context, worker)))
        with _as_hydras_launcher(_ForSweeper(launcher, batch)):
            sweeper = Plugins.instance().instantiate_sweeper(hydra_context=context, task_function=worker, config=config)
        callbacks.on_multirun_start(config=config, config_name=loader.name)
        try:
            sweeper.sweep(list(command.overrides))
        finally:
            callbacks.on_multirun_end(config=config, config_name=loader.name)


@dataclass(frozen=True)
class _ForSweeper:
    """What a sweeper takes for its launcher. Through it we see each job before and after, under any sweeper."""

    launcher: Launcher
    batch: Batch

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        return self.batch(self.launcher, job_overrides, initial_job_idx)


@contextmanager
def _as_hydras_launcher(launcher: _ForSweeper) -> Iterator[None]:
    """A sweeper asks Hydra for its launcher while it is set up. Within this block, it gets this one."""
    plugins = vars(Plugins.instance())
    plugins["instantiate_launcher"] = lambda *_, **__: launcher
    try:
        yield
    finally:
        del plugins["instantiate_launcher"]


@contextmanager
def _explained(folder_key: str) -> Iterator[None]:
    """Explain what Hydra raises around a job. The job's own errors are in its outcome."""
    try:
        yield
    except HydraException as error:
        raise ConfigError(f"Hydra refuses its settings: {error}") from error
    except OmegaConfBaseException:
        with explained():
            raise
    except OSError as error:
        unwritable = ConfigError(f"Cannot write to {error.filename}: {error.strerror}. Point {folder_key} elsewhere.")
        raise scratch.disk_full(error) or (unwritable if error.filename else error) from error
