"""The command: from arguments to Hydra, and from the jobs' outcomes to output and an exit code."""

import argparse
import json
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, redirect_stdout, suppress
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from framework.cli import flags as flag_parsing
from framework.cli.help import help_text
from framework.config import Composer, completion, inspection
from framework.config.command import Command, Composed, Mode
from framework.contracts import Task
from framework.core import invocation, logs, reuse, signals
from framework.core.errors import ConfigError, Interrupted, exit_code, gravest
from framework.core.records import without_nan
from framework.core.secrets import remember_environment
from framework.tasks.execution import Outcome, build, execute
from framework.tasks.launching import application
from framework.tasks.launching.sweep import Sweep, SweptJob
from framework.tasks.scores import print_ranking


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, or else the process's own, and return its exit code."""
    logs.set_up_logging()
    remember_environment()
    try:
        with signals.preparing(), signals.honoured():
            command = _prepare(flag_parsing.parse(None if arguments is None else list(arguments)))
        if not command:
            return 0
        with signals.immediate(), invocation.current_is(invocation.Invocation(command.typed)):
            return _sweep(command) if command.mode is Mode.SWEEP else _run(command)
    except (Exception, Interrupted) as error:
        logs.report(error)
        return exit_code(error)


def _prepare(flags: argparse.Namespace) -> Command | None:
    """The command to run, or None if a flag has only asked to print something."""
    if flags.version:
        print(version("durable-training"))
        return None
    if flags.shell_completion:
        _complete(flags)
        return None
    composer = _composer(flags)
    if flags.help:
        print(help_text(composer.sources))
    elif flags.hydra_help:
        inspection.print_hydra_help(composer.loader)
    else:
        command = composer.command(flags.overrides, flags.multirun)
        if flags.cfg:
            print(inspection.settings_text(command, flags.cfg, flags.package, flags.resolve), end="")
        elif flags.info:
            inspection.print_info(command, flags.info)
        else:
            return command
    return None


def _composer(flags: argparse.Namespace) -> Composer:
    return Composer(flags.config_dir, flags.config_name, flags.config_path)


def _complete(flags: argparse.Namespace) -> None:
    composer = _composer(flags)
    if words := completion.line_so_far().split()[1:]:  # the folders that count are those on the line being typed
        with suppress(ConfigError):
            composer = _composer(flag_parsing.parse(words))
    completion.complete(composer.loader, flags.overrides)


def _run(command: Command) -> int:
    """Run the command's one job, and print its result."""
    tasks: list[Task] = []

    def work(composed: Composed) -> Outcome:
        with signals.honoured():
            job = replace(build(composed.config, own_sections=composed.own_sections), command=command)
        tasks.append(job.task)
        with _output_kept_clear(job.task.format == "json"):
            return execute(job)

    with _output_kept_clear(command.prints_json):  # callbacks print too
        outcome = application.run(command, work)
    if not tasks:  # it was refused before it could log anything itself
        raise outcome.errors[0]
    if outcome.result is not None and tasks[0].format == "json":
        _print_json(outcome.result)
    elif outcome.result is not None:
        tasks[0].show(outcome.result)
    return outcome.exit_code


def _sweep(command: Command) -> int:
    """Run the command's sweep. Print each result as it comes and then the ranking, or else all results as JSON."""
    ended: list[tuple[SweptJob, Outcome]] = []

    def on_end(job: SweptJob, outcome: Outcome) -> None:
        ended.append((job, outcome))
        if outcome.result is not None and not sweep.prints_json:
            job.task.show(outcome.result)

    sweep = Sweep(command, on_end)
    errors: list[BaseException] = []
    try:
        with reuse.between_jobs(), _output_kept_clear(command.prints_json):
            sweep.run()
    except (Exception, Interrupted) as error:
        if not ended:
            raise
        logs.report(error)
        errors.append(error)

    errors = [*(error for _, outcome in ended for error in outcome.errors), *errors]
    if sweep.prints_json:
        _print_json([outcome.result for _, outcome in ended if outcome.result is not None])
    elif not any(isinstance(error, Interrupted) for error in errors):
        print_ranking([(job.params, outcome) for job, outcome in ended])
    return exit_code(gravest(errors)) if errors else 0


def _output_kept_clear(for_json: bool) -> AbstractContextManager[object]:
    return redirect_stdout(sys.stderr if for_json else sys.stdout)


def _print_json(result: Any) -> None:
    print(json.dumps(without_nan(result), indent=2))
