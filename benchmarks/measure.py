"""Times whole processes, and prints medians as ratios to a peer."""

import compileall
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, TemporaryFile

# A child's peak memory starts from its parent's, so a small process stands between the benchmark and the command.
_LAUNCHER = """
import os, sys
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
open(sys.argv[1], "w").write(str(usage.ru_maxrss))
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_mb: float
    output: str


def measure(command: Sequence[str], environment: Mapping[str, str] | None = None) -> Measured:
    """Run a command in an empty folder."""
    with TemporaryDirectory() as folder, TemporaryFile("w+") as errors:
        peak, started = Path(folder, "peak"), time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-S", "-c", _LAUNCHER, str(peak), *command],
            cwd=folder,
            env={**os.environ, **(environment or {})},
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        )
        seconds = time.perf_counter() - started
        if done.returncode:
            errors.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{errors.read()}")
        return Measured(seconds, int(peak.read_text()) / (2**20 if sys.platform == "darwin" else 2**10), done.stdout)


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
    peer = median(run.seconds for run in next(iter(runs.values())))
    rows = [
        [
            name,
            *(spread([run.seconds / unit for run in each]) for unit in (1, peer)),
            f"{max(run.peak_mb for run in each):.0f}",
        ]
        for name, each in runs.items()
    ]
    print_table(["Method", "Seconds", "÷ the first", "Peak MB"], rows)


def spread(values: Sequence[float], digits: int = 2) -> str:
    """The median, then the range."""
    return f"{median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print()
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def hardware() -> str:
    return f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
