"""The command that the user typed, and the git checkout in which they typed it.

The command line announces itself with `current_is`, and so does each job that it launches. Without that, the caller is
a user's program, whose command is the process's own.
"""

import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from framework.core.secrets.arguments import masked_arguments

_GIT_SECONDS = 2


@dataclass
class Invocation:
    """One command, however many runs it trains. It holds no secret, so a launcher may store it."""

    command: str
    """The command as a shell takes it, with its secrets masked."""

    @cached_property
    def git(self) -> dict[str, Any] | None:
        """The `commit` of the current folder's checkout, and whether it is `dirty`. None if there is no commit.

        Only tracked files count, so that a run's own output does not. `dirty` is None if git takes too long to tell.
        """
        commit = _git("rev-parse", "--verify", "HEAD")
        if not commit:
            return None
        changes = _git("status", "--porcelain", "--untracked-files=no")
        return {"commit": commit, "dirty": None if changes is None else bool(changes)}


_announced: list[Invocation] = []


def current() -> Invocation:
    """The command on whose behalf this process works."""
    return _announced[-1] if _announced else Invocation(shlex.join(["python", *_program(), *_arguments()]))


@contextmanager
def current_is(invocation: Invocation) -> Iterator[None]:
    """Within this block, runs record this command."""
    _announced.append(invocation)
    try:
        yield
    finally:
        _announced.pop()


def _program() -> list[str]:
    """What Python was told to run. The code after `-c` is left out, since nothing marks the secrets in it."""
    module = getattr(sys.modules.get("__main__"), "__spec__", None)
    if module and module.name != "__main__":
        return ["-m", module.name.removesuffix(".__main__")]
    return [word for word in sys.argv[:1] if word]


def _arguments() -> list[str]:
    return masked_arguments([str(word) for word in sys.argv[1:]])


def _git(*arguments: str) -> str | None:
    """What git prints. None if it is not installed, fails or is slow, none of which is the run's concern."""
    command = ["git", "--no-optional-locks", *arguments]  # it must not get in the way of the user's own git
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=_GIT_SECONDS)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip()
