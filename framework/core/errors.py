"""Failures that a user can act on. Each carries its exit code and is shown without a traceback.

The public classes stand for the exit codes. Their subclasses say what happened, so that code can tell failures apart
by type and by field, and never has to read a message.
"""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from importlib.util import find_spec
from signal import Signals


class FrameworkError(Exception):
    """Training or a hook failed."""

    exit_code = 1
    output: object = None
    """What the task had to show when it failed. It is printed as a successful task's result would be."""


class DamageError(FrameworkError):
    """Something stored is missing or does not match its hash."""


class ConfigError(FrameworkError):
    """The settings or the input are wrong, and nothing was written to storage."""

    exit_code = 2


class CannotScoreError(ConfigError):
    """The model is whole, but this package cannot make predictions with it. It can still be published and delivered."""


class StorageError(FrameworkError):
    """Storage or publishing failed. The same command, run again, finishes the job."""

    exit_code = 3


class PublishError(StorageError):
    """Some publishers failed. The model itself is safely stored."""

    def __init__(self, failures: Sequence[str], hint: str) -> None:
        super().__init__("\n".join([*failures, hint]))
        self.failures = failures
        """One message for each publisher that failed."""
        self.hint = hint
        """How to finish the job."""

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.failures, self.hint), vars(self)


class TakenOverError(FrameworkError):
    """Another process holds this run, or has taken it over."""

    exit_code = 4


class Interrupted(BaseException):
    """A signal stopped the work. Like KeyboardInterrupt, it passes through `except Exception`."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"Stopped by {Signals(signal_number).name}.")
        self.signal_number = signal_number
        self.exit_code = 128 + signal_number
        self.output: object = None
        """What the task had to show when it was stopped."""

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.signal_number,), vars(self)


class Abandoned(Interrupted):
    """A signal has cut short work that can be done again, such as validation. What came before it is still saved."""


def exit_code(error: BaseException) -> int:
    """The code with which the command exits after this error."""
    return error.exit_code if isinstance(error, FrameworkError | Interrupted) else 1


def gravest(errors: Iterable[BaseException]) -> BaseException:
    """The error that decides the exit code: a takeover, then a storage failure, then the earliest."""
    return max(errors, key=lambda error: exit_code(error) if exit_code(error) in (3, 4) else 0)


def nearest(name: str, choices: Iterable[str]) -> str | None:
    """The choice of which `name` is probably a misspelling, if there is one."""
    return next(iter(get_close_matches(name, list(choices), n=1)), None)


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or lists the valid ones."""
    names = list(choices)
    if (match := nearest(name, names)) is not None:
        return f"Did you mean '{match}'?"
    if not names:
        return "There is nothing to choose from."
    return f"Choose from: {', '.join(names[:30])}{', ...' if len(names) > 30 else ''}."


def require_extra(choice: str, extra: str, *modules: str) -> None:
    """Raise ConfigError unless an extra's modules are installed. It imports none, so checking settings stays quick."""
    if not all(map(find_spec, modules)):
        raise ConfigError(
            f"{choice} needs packages that are not installed. Run: pip install 'durable-training[{extra}]'"
        )


def check_format(what: str, found: object, supported: int) -> None:
    """Refuse a record that a later release wrote."""
    if isinstance(found, int) and found > supported:
        raise ConfigError(
            f"{what} has format {found}, and this release reads formats up to {supported}. Upgrade durable-training."
        )
