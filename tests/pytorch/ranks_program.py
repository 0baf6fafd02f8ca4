"""Ranks that agree on a value and exit. Each says so once the threads that the framework has started are gone."""

import atexit
import json
import sys
from importlib import import_module
from pathlib import Path

from torch import distributed

from devtools.command import wait_for


def threads():
    return set(Path("/proc/self/task").iterdir())


def report_end_of(started):
    wait_for(lambda: not started & threads())  # the kernel lists a joined thread for a moment longer
    sys.stdout.write("ended\n")


def main(leaves):
    started = set()
    # Handlers run in reverse order, so this one must be registered before the framework is imported.
    atexit.register(report_end_of, started)
    ranks = import_module("framework.trainers.torch.ranks")

    distributed.init_process_group("gloo")
    before = threads()
    assert ranks.from_leader(ranks.rank()) == 0
    started.update(threads() - before)
    assert started
    if leaves:
        distributed.destroy_process_group()


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
