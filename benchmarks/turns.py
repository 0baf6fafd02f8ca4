"""Times long processes that take turns, a second at a time, so that a drift in the machine's speed favours none."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

_TURN_SECONDS = 1


class Timed(NamedTuple):
    seconds: float
    """The time during which the process was allowed to run."""
    output: str


def taking_turns(commands: Mapping[str, Sequence[str]], environment: Mapping[str, str]) -> dict[str, Timed]:
    """Run each command in an empty folder, while the others are stopped."""
    with ExitStack() as stack:
        folders = {name: Path(stack.enter_context(TemporaryDirectory())) for name in commands}
        processes = {}
        for name, command in commands.items():
            out, err = (stack.enter_context((folders[name] / file).open("w")) for file in ("out", "err"))
            process = subprocess.Popen(command, cwd=folders[name], env=os.environ | environment, stdout=out, stderr=err)
            process.send_signal(signal.SIGSTOP)
            stack.callback(process.kill)
            processes[name] = process

        seconds = dict.fromkeys(commands, 0.0)
        while running := [name for name, process in processes.items() if process.returncode is None]:
            for name in running:
                seconds[name] += _take_turn(processes[name])
                if code := processes[name].returncode:
                    sys.exit(f"{name} ended with code {code}:\n{(folders[name] / 'err').read_text()}")
        return {name: Timed(seconds[name], (folders[name] / "out").read_text()) for name in commands}


def _take_turn(process: subprocess.Popen[bytes]) -> float:
    started = time.perf_counter()
    process.send_signal(signal.SIGCONT)
    with suppress(subprocess.TimeoutExpired):
        process.wait(_TURN_SECONDS)
    process.send_signal(signal.SIGSTOP)
    return time.perf_counter() - started
