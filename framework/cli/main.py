import argparse
import json
import logging
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import redirect_stdout
from importlib.metadata import version
from typing import Any, NoReturn

import yaml

from framework.cli.help import help_text
from framework.config import Composer, masked
from framework.config.job import build_job, valid_hooks
from framework.contracts import Hook, Job, Task
from framework.core import scratch, signals
from framework.core.errors import ConfigError, FrameworkError, Interrupted, StorageError, exit_code, gravest
from framework.core.logs import set_up_logging
from framework.core.records import without_nan
from framework.core.secrets import remember_environment

log = logging.getLogger(__name__)


def main(arguments: Sequence[str] | None = None) -> int:
    set_up_logging()
    remember_environment()
    try:
        with signals.preparing(), signals.honoured():
            jobs, is_sweep = _prepare(_Parser().parse_intermixed_args(arguments))
        with signals.immediate():
            return _run_jobs(jobs, is_sweep) if jobs else 0
    except (Exception, Interrupted) as error:
        _report(error)
        return exit_code(error)


class _Parser(argparse.ArgumentParser):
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


def _prepare(flags: argparse.Namespace) -> tuple[list[tuple[str, Task, Job]], bool]:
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
    taken = Counter[str]() if is_sweep else None
    # Every job is checked before the first one starts.
    return [(each.label, *_built(each.config, taken)) for each in composed], is_sweep


def _built(config: Mapping[str, Any], taken: Counter[str] | None) -> tuple[Task, Job]:
    try:
        return build_job(config, taken)
    except ConfigError as error:
        _tell(valid_hooks(config), config, None, error)
        raise


def _run_jobs(jobs: list[tuple[str, Task, Job]], is_sweep: bool) -> int:
    errors: list[BaseException] = []
    results: list[Any] = []
    as_json, total = jobs[0][1].format == "json", len(jobs)
    for number in range(1, total + 1):
        label, task, job = jobs.pop(0)  # a finished job's data is released
        if is_sweep:
            log.info("Job %d of %d: %s", number, total, label)
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            result = _run_job(task, job, errors)
        if result is not None:
            results.append(result)
            if not as_json:
                task.show(result)
        if signals.received() or (errors and isinstance(errors[-1], StorageError)):
            break
    if not errors and jobs and (stop := signals.received()):
        errors.append(stop)  # it came between two jobs, and a hook swallowed it
    if as_json and (results or is_sweep):
        print(json.dumps(without_nan(results if is_sweep else results[0]), indent=2))
    return exit_code(gravest(errors)) if errors else 0


def _run_job(task: Task, job: Job, errors: list[BaseException]) -> Any:
    """Returns what the task has to show. Failures are reported, and added to `errors`."""
    failure: BaseException | None = None
    try:
        with signals.honoured(), scratch.inside(job.run.work_dir), scratch.explained():
            result = task.run(job)
    except (Exception, Interrupted) as error:
        _report(error)
        result, failure = getattr(error, "output", None), error
        errors.append(error.with_traceback(None))
    if failure or not task.reports_success:
        errors += _tell(job.hooks.values(), job.config, result, failure)
    return result


def _tell(
    hooks: Iterable[Hook], config: Mapping[str, Any], result: Any, failure: BaseException | None
) -> list[Exception]:
    """Call `after_task`, and return the hooks' own failures."""
    errors, task = [], config.get("task")
    for hook in hooks:
        try:
            hook.after_task(str(task.get("type") if isinstance(task, Mapping) else task), result, failure)
        except Exception as error:
            _report(error)
            errors.append(error)
    return errors


def _report(error: BaseException) -> None:
    if isinstance(error, Interrupted):
        log.info("%s", error)
    elif isinstance(error, FrameworkError):
        log.error("%s", error)
    else:
        log.error("%s: %s", type(error).__name__, error, exc_info=error)
