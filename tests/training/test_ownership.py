"""Two processes on one run."""

import pytest

from devtools import stored
from devtools.command import wait_for
from devtools.saboteur import sabotage


@pytest.fixture
def first(command, cli, s3, few_flights, tmp_path):
    """A process that stalls at step 10 of 30, until the test removes the file `stalled`."""
    command.defaults = [*few_flights, "storage=s3", "trainer.rounds=30", "trainer.params.subsample=0.7"]
    cli(*command.defaults, "run.name=unbroken")
    command.defaults += ["run.name=a", "hooks.checkpoint.every_n_steps=1"]
    running = command.start(*sabotage("stall", 10))
    wait_for((tmp_path / "stalled").exists)
    return running


def apart_from_beats(place):
    return {name: content for name, content in stored.everything(place).items() if "/heartbeats/" not in name}


def test_on_one_machine_the_second_is_refused(command, first, s3, tmp_path):
    assert "Another process on this machine" in command(code=4).err
    (tmp_path / "stalled").unlink()
    first.finish(0)
    assert stored.outcome(s3 / "a") == stored.outcome(s3 / "unbroken")


def test_another_machine_takes_over(command, first, s3, tmp_path):
    assert "from step 9 " in command("run.work_dir=elsewhere").err
    before = stored.everything(s3 / "a")
    (tmp_path / "stalled").unlink()
    assert "taken over" in first.finish(4).err
    assert before.items() <= stored.everything(s3 / "a").items()
    assert stored.outcome(s3 / "a") == stored.outcome(s3 / "unbroken")
    assert stored.steps(s3 / "a") == [26, 27, 28, 29, 30]


def test_refused_and_read_only_commands_leave_it_alone(command, cli, first, s3, tmp_path):
    [log] = tmp_path.glob(".framework/a-*/output/logs/*.log")
    wait_for(lambda: s3.get("a/output/logs/attempt-1.log") == log.read_bytes())
    before, elsewhere = apart_from_beats(s3), [*command.defaults, "run.work_dir=elsewhere"]
    for refused in ("trainer.params.max_depth=2", "trainer.rounds=5", "trainer.params.max_dept=2"):
        cli(*elsewhere, refused, code=2)
    status = cli(*elsewhere, "task=status", "task.verify=true", "task.format=json").json
    assert (status["status"], status["step"]) == ("unfinished", 9)
    assert apart_from_beats(s3) == before
    (tmp_path / "stalled").unlink()
    first.finish(0)
