"""Real processes that are killed or told to stop, and start again on an empty disk."""

import json
import os
import signal
import time
from dataclasses import replace

import pytest

from devtools.stored import local, outcome, steps
from tests.lightning_fit import programs
from tests.lightning_fit.programs import sabotaged, train

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def start(command, tmp_path):
    """Starts a case on a machine of its own, which is a new folder."""

    def start(case, machine, storage="runs", **options):
        folder = tmp_path / machine
        folder.mkdir(exist_ok=True)
        arguments = programs.__file__, case, tmp_path / storage, json.dumps(options)
        return replace(command, folder=folder).start_python(*arguments)

    return start


def killed_after(step):
    return {"hooks.checkpoint.every_n_steps": 1, **sabotaged("SIGKILL", step + 1)}


@pytest.mark.parametrize("workers", [pytest.param(0, marks=pytest.mark.slow), 2])
def test_a_kill_within_an_accumulation_changes_nothing(start, stored, workers):
    train("accumulation", "unbroken", workers=workers, max_epochs=2)
    start("accumulation", "first", workers=workers, max_epochs=2, settings=killed_after(6)).finish(-signal.SIGKILL)
    assert steps(stored())[-1] == 6
    train("accumulation", workers=workers, max_epochs=2)

    assert outcome(stored()) == outcome(stored("unbroken"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "workers"), [("fields", 0), ("manual", 2), ("stream", 2), ("average", 0), ("validation by steps", 2)]
)
def test_the_same_program_on_another_machine_gives_the_same_model(start, stored, tmp_path, case, workers):
    start(case, "unbroken", "elsewhere", workers=workers).finish()
    start(case, "first", workers=workers, settings=killed_after(7)).finish(-signal.SIGKILL)
    resumed = start(case, "second", workers=workers).finish()

    assert outcome(stored()) == outcome(local(tmp_path / "elsewhere/run"))
    assert "WARNING" not in resumed.err


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_sigterm_does_not_wait_for_a_long_validation(start, stored, tmp_path, workers):
    (tmp_path / "first").mkdir()
    (tmp_path / "first/slow").touch()
    running = start("average", "first", workers=workers)
    running.wait_for_line("validating")
    sent = time.monotonic()
    os.killpg(running.process.pid, signal.SIGTERM)
    done = running.finish(143)

    assert time.monotonic() - sent < 30
    assert "returned" not in done.out
    assert steps(stored())[-1] == 9
    train("average", workers=workers)
    train("average", "unbroken", workers=workers)
    assert outcome(stored()) == outcome(stored("unbroken"))
