"""Times whole processes, and prints medians as ratios to a peer."""

import compileall
import os
import platform
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO

# A child's peak memory starts from its parent's, so a small process stands between the benchmark and the command.
_LAUNCHER = """
import os, sys
child = os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ)
print(child, file=sys.stderr, flush=True)
_, status, usage = os.wait4(child, 0)
open(sys.argv[1], "w").write(f"{usage.ru_maxrss} {usage.ru_utime + usage.ru_stime} {os.waitstatus_to_exitcode(status)}")
"""


@dataclass(frozen=True)
class Measured:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    output: str
    seconds_to_stop: float = 0.0
    """From the signal to the end of the process."""


@dataclass(frozen=True)
class Stop:
    """A signal to send, some seconds after the first line on standard error that matches a pattern."""

    pattern: str
    number: signal.Signals
    delay: float = 0.0


def measure(command: Sequence[str], environment: Mapping[str, str] | None = None, stop: Stop | None = None) -> Measured:
    """Run a command in an empty folder."""
    with TemporaryDirectory() as folder, TemporaryFile("w+") as output:
        report, started = Path(folder, "usage"), time.perf_counter()
        with subprocess.Popen(
            [sys.executable, "-S", "-c", _LAUNCHER, str(report), *command],
            cwd=folder,
            env={**os.environ, **(environment or {})},
            stdout=output,
            stderr=subprocess.PIPE,
            text=True,
        ) as launcher:
            errors, signalled = _watch(launcher.stderr, stop)
        ended = time.perf_counter()
        peak, cpu_seconds, code = map(float, report.read_text().split())
        if code not in ((128 + stop.number, -stop.number) if stop else (0,)):
            sys.exit(f"{' '.join(command)} ended with code {code:.0f}:\n{errors}")
        output.seek(0)
        peak_mb = peak / (2**20 if sys.platform == "darwin" else 2**10)
        return Measured(ended - started, cpu_seconds, peak_mb, output.read(), ended - (signalled or ended))


def _watch(errors: IO[str], stop: Stop | None) -> tuple[str, float | None]:
    """Read the launcher's standard error to its end. Returns the text, and the time of the signal."""
    child = int(errors.readline())
    lines, signalled = [], None
    for line in errors:
        lines.append(line)
        if stop and not signalled and re.search(stop.pattern, line):
            time.sleep(stop.delay)
            signalled = time.perf_counter()
            os.kill(child, stop.number)
    return "".join(lines), signalled


def total(runs: Sequence[Measured]) -> Measured:
    """Several processes in a row, as one."""
    seconds, cpu_seconds = sum(run.seconds for run in runs), sum(run.cpu_seconds for run in runs)
    return Measured(seconds, cpu_seconds, max(run.peak_mb for run in runs), runs[-1].output)


def alternating(methods: Mapping[str, Callable[[], Measured]], repeats: int) -> dict[str, list[Measured]]:
    """The order turns round each time, so that a drift in the machine's speed favours nobody."""
    compileall.compile_dir(Path(__file__).parents[1] / "framework", quiet=1)  # as installing it would
    runs: dict[str, list[Measured]] = {name: [] for name in methods}
    for repeat in range(repeats):
        for name in list(methods)[:: -1 if repeat % 2 else 1]:
            runs[name].append(methods[name]())
            print(f"{name}: {runs[name][-1].seconds:.1f} s", file=sys.stderr, flush=True)
    return runs


def print_ratios(runs: Mapping[str, Sequence[Measured]]) -> None:
    """Against the first method."""
    first = next(iter(runs.values()))
    peer, peer_cpu = median(run.seconds for run in first), median(run.cpu_seconds for run in first)
    rows = [
        [
            name,
            *(spread([run.seconds / unit for run in each]) for unit in (1, peer)),
            *(spread([run.cpu_seconds / unit for run in each]) for unit in (1, peer_cpu)),
            f"{max(run.peak_mb for run in each):.0f}",
        ]
        for name, each in runs.items()
    ]
    print_table(["Method", "Seconds", "÷ the first", "CPU seconds", "÷ the first", "Peak MB"], rows)


def spread(values: Sequence[float], digits: int = 2) -> str:
    """The median, then the range."""
    return f"{median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print()
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def hardware() -> str:
    return f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
