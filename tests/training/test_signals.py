import signal

import pytest

from devtools import stored
from devtools.saboteur import sabotage


@pytest.mark.parametrize(("name", "code"), [("SIGTERM", 143), ("SIGINT", 130)])
def test_the_current_round_is_stored_and_no_further_job_starts(command, cli, s3, few_flights, name, code):
    sweep = [*few_flights, "storage=s3", "trainer.rounds=20", "-m", "trainer.params.max_depth=2,3"]
    done = command(*sweep, *sabotage(name, 7), code=code)
    [run] = s3.folders()
    assert "Traceback" not in done.err
    assert stored.steps(s3 / run) == [7]
    assert stored.result(s3 / run).items() >= {"status": "interrupted", "step": 7}.items()
    assert len(stored.history(s3 / run)) == 7
    assert "from step 7 " in cli(*sweep).err
    assert [stored.result(s3 / run)["status"] for run in s3.folders()] == ["finished"] * 2


def test_a_signal_from_outside(command, runs, few_flights):
    running = command.start(*few_flights, "run.name=a", "trainer.rounds=1000000")
    running.wait_for_line("step 1/")
    running.process.send_signal(signal.SIGTERM)
    running.finish(143)
    assert stored.steps(runs / "a")[-1] == stored.result(runs / "a")["step"] == len(stored.history(runs / "a"))


def test_a_second_ctrl_c_does_not_wait_for_a_dead_store(command, link, few_flights):
    link.rule = lambda request: "cut" if request.method == "PUT" and request.path.endswith((".ckpt", ".log")) else None
    running = command.start(*few_flights, "storage=s3", *sabotage("SIGINT", 3))
    running.wait_for_line("Cannot write")
    running.process.send_signal(signal.SIGINT)
    assert "Traceback" not in running.finish(130).err
