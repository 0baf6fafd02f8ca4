"""Runs the real command in a folder of its own, as a user would."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, TypeVar

T = TypeVar("T")

PATIENCE = 240
"""Seconds after which something counts as hung. It is generous, since tests share their cores."""


def wait_for(condition: Callable[[], T | None], what: str = "the condition") -> T:
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found


@dataclass(frozen=True)
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self) -> Any:
        return json.loads(self.out)

    @property
    def imported(self) -> set[str]:
        """The modules that a process loaded, if it ran with `-X importtime` or `PYTHONPROFILEIMPORTTIME`.

        Python's log leaves out a package that `import_module` loads, so a module counts for its top package too.
        """
        modules = {line.rpartition("|")[2].strip() for line in self.err.splitlines() if line.startswith("import time:")}
        return modules | {module.partition(".")[0] for module in modules}

    def checked(self, code: int | None) -> "Done":
        """Any exit code will do for None. An error that a user can fix never shows a traceback."""
        assert code in (None, self.code), f"exit code {self.code}, not {code}:\n{self.err}"
        assert self.code not in (2, 3, 4) or "Traceback" not in self.err, self.err
        return self


class Running:
    def __init__(self, command: list[str], folder: Path, environment: Mapping[str, str]) -> None:
        self._streams = TemporaryFile(), TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=self._streams[0], stderr=self._streams[1], process_group=0
        )

    @property
    def err(self) -> str:
        return self._read(1)

    def wait_for_line(self, pattern: str) -> re.Match[str]:
        def found() -> re.Match[str] | None:
            has_ended = self.process.poll() is not None
            match = re.search(pattern, self.err)
            assert match or not has_ended, f"it ended without printing {pattern!r}:\n{self.err}"
            return match

        return wait_for(found, repr(pattern))

    def finish(self, code: int | None = 0) -> Done:
        return Done(self.process.wait(PATIENCE), self._read(0), self._read(1)).checked(code)

    def kill(self) -> None:
        """End the process and its children at once, as the loss of a machine would."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def _read(self, number: int) -> str:
        descriptor = self._streams[number].fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")


@dataclass
class Command:
    """`python -m framework` in `folder`. `defaults` go before each call's own arguments, which win."""

    folder: Path
    environment: dict[str, str] = field(default_factory=dict)
    defaults: list[str] = field(default_factory=list)
    python: str = sys.executable
    started: list[Running] = field(default_factory=list)

    def __call__(self, *arguments: object, code: int | None = 0, env: Mapping[str, str] | None = None) -> Done:
        return self.start(*arguments, env=env).finish(code)

    def start(self, *arguments: object, env: Mapping[str, str] | None = None) -> Running:
        return self.start_python("-m", "framework", *self.defaults, *arguments, env=env)

    def start_python(self, *arguments: object, env: Mapping[str, str] | None = None) -> Running:
        command = [self.python, *map(str, arguments)]
        self.started.append(Running(command, self.folder, {**os.environ, **self.environment, **(env or {})}))
        return self.started[-1]

    def close(self) -> None:
        for running in self.started:
            running.kill()
