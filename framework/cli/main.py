"""The command: from arguments to checked jobs, and from their outcomes to output and an exit code."""

import argparse
import json
import logging
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout
from dataclasses import replace
from importlib.metadata import version
from typing import Any, NoReturn

import yaml

from framework.cli.help import help_text
from framework.config import Composer, masked
from framework.config.job import RunnableJob
from framework.core import logs, reuse, signals
from framework.core.errors import ConfigError, Interrupted, StorageError, exit_code, gravest
from framework.core.records import without_nan
from framework.core.secrets import remember_environment
from framework.tasks.execution import build, execute

log = logging.getLogger(__name__)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, or else the process's own, and return its exit code."""
    logs.set_up_logging()
    remember_environment()
    try:
        with signals.preparing(), signals.honoured():
            jobs, is_sweep = _prepare(_Parser().parse_intermixed_args(arguments))
        with signals.immediate(), reuse.between_jobs() if len(jobs) > 1 else nullcontext():
            return _run_jobs(jobs, is_sweep) if jobs else 0
    except (Exception, Interrupted) as error:
        logs.report(error)
        return exit_code(error)


class _Parser(argparse.ArgumentParser):
    """The flags. Everything else is an override, for the composer."""

    def __init__(self) -> None:
        super().__init__(add_help=False, allow_abbrev=False)
        self.add_argument("overrides", nargs="*")
        self.add_argument("-h", "--help", action="store_true")
        self.add_argument("--version", action="store_true")
        self.add_argument("-m", "--multirun", action="store_true")
        self.add_argument("-cd", "--config-dir", action="append", default=[])
        self.add_argument("-cn", "--config-name", default="config")
        self.add_argument("-c", "--cfg", choices=["job"])
        self.add_argument("--resolve", action="store_true")  # Hydra's flag for what --cfg always does here

    def error(self, message: str) -> NoReturn:
        reason = message.partition("=")[0]  # what follows may be a secret
        raise ConfigError(f"{reason}. Settings are written key=value, without dashes. See --help.")


def _prepare(flags: argparse.Namespace) -> tuple[list[tuple[str, RunnableJob]], bool]:
    """The checked jobs with their labels, and whether they are a sweep. A flag that only prints leaves no job."""
    if flags.version:
        print(version("durable-training"))
        return [], False
    composer = Composer(flags.config_dir, flags.config_name)
    if flags.help:
        print(help_text(composer.sources))
        return [], False
    composed, is_sweep = composer.jobs(flags.overrides, flags.multirun)
    if flags.cfg:
        print(yaml.safe_dump_all([masked(job.config) for job in composed], sort_keys=False, allow_unicode=True), end="")
        return [], False
    # Every job is checked before the first one starts.
    return [(each.label, build(each.config)) for each in composed], is_sweep


def _run_jobs(jobs: list[tuple[str, RunnableJob]], is_sweep: bool) -> int:
    """Run the jobs one after another. A signal or a storage failure ends a sweep, and any other failure does not."""
    errors: list[BaseException] = []
    results: list[Any] = []
    runs_taken = Counter[str]() if is_sweep else None
    as_json = jobs[0][1].task.format == "json"
    total = len(jobs)
    for number in range(1, total + 1):
        label, job = jobs.pop(0)  # so that a finished job's data is released
        if is_sweep:
            log.info("Job %d of %d: %s", number, total, label)
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            outcome = execute(replace(job, sweep=runs_taken))
        runs_taken = outcome.sweep
        errors += [error.with_traceback(None) for error in outcome.errors]  # a traceback holds the job's data too
        if outcome.result is not None:
            results.append(outcome.result)
            if not as_json:
                job.task.show(outcome.result)
        if signals.received() or (errors and isinstance(errors[-1], StorageError)):
            break

    stop = signals.received()
    if stop and jobs and not errors:
        errors.append(stop)  # it came between two jobs, and a hook swallowed it
    if as_json and (results or is_sweep):
        print(json.dumps(without_nan(results if is_sweep else results[0]), indent=2))
    return exit_code(gravest(errors)) if errors else 0
