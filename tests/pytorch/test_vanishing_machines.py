"""Programs in processes of their own, which are killed or asked to stop."""

import os
import signal
from importlib import import_module

import pytest

from devtools.command import wait_for
from devtools.stored import checkpoints, everything, outcome, steps

pytestmark = pytest.mark.usefixtures("one_thread")

LOOP = "own_loop_program.py"
TRAINER = "trainer_program.py"
slow = pytest.mark.slow


def unbroken(program, runs):
    import_module(f"tests.pytorch.{program.removesuffix('.py')}").main(runs.url, "unbroken")
    return outcome(runs / "unbroken")


@pytest.mark.parametrize(
    ("program", "kills", "workers"),
    [
        (LOOP, [14], 2),
        (TRAINER, [6], 2),
        pytest.param(LOOP, [5, 12, 22, 33], 0, marks=slow),
        pytest.param(TRAINER, [2, 5, 8, 12], 0, marks=slow),
    ],
)
def test_a_kill_within_an_accumulation_leaves_no_trace(start, s3, runs, program, kills, workers):
    for kill in kills:
        start(program, url=s3.url, workers=workers, kill=kill).finish(-signal.SIGKILL)
        assert steps(s3 / "run")[-1] == kill - 1
    start(program, url=s3.url, workers=workers).finish()
    assert outcome(s3 / "run") == unbroken(program, runs)
    stored = everything(s3 / "run").items()
    assert not [name for name, content in stored if content.startswith((b"PK\x03\x04", b"\x80\x02", b"\x80\x04\x95"))]


@pytest.mark.parametrize(
    ("program", "stall", "kept", "number"),
    [
        (LOOP, 1, 21, signal.SIGTERM),
        (TRAINER, 8, 7, signal.SIGTERM),
        pytest.param(LOOP, 1, 21, signal.SIGUSR1, marks=slow),
        pytest.param(TRAINER, 8, 7, signal.SIGHUP, marks=slow),
    ],
)
def test_a_signal_does_not_wait_for_validation(start, tmp_path, runs, program, stall, kept, number):
    rarely = {"hooks.checkpoint.every_n_steps": 1000}
    running = start(program, url=runs.url, workers=2, stall=stall, settings=rarely)
    wait_for(lambda: (tmp_path / "validating-0").exists() or running.process.poll() is not None)
    os.killpg(running.process.pid, number)  # the loader's workers too, as under Slurm
    assert "Traceback" not in running.finish(128 + number).err
    assert steps(runs / "run") == [kept]

    import_module(f"tests.pytorch.{program.removesuffix('.py')}").main(runs.url)
    assert outcome(runs / "run") == unbroken(program, runs)


@pytest.mark.parametrize(
    ("program", "kill", "stall", "options"),
    [
        pytest.param(LOOP, 8, 2, {}, marks=slow),
        pytest.param(TRAINER, 4, 6, {"load_best_model_at_end": True, "save_strategy": "epoch"}, marks=slow),
    ],
)
def test_two_ranks_resume_exactly_and_one_writes(start, tmp_path, runs, program, kill, stall, options):
    def both(**more):
        return start(program, ranks=2, url=runs.url, **options, **more)

    weights = both(name="unbroken").finish().out.splitlines()[-1]
    both(kill=kill).finish(1)
    assert steps(runs / "run")[-1] == kill - 1

    running = both(stall=stall)
    wait_for(lambda: len(list(tmp_path.glob("validating-*"))) == 2 or running.process.poll() is not None)
    running.process.terminate()
    running.finish(None)
    assert steps(runs / "run")[-1] > kill

    both().finish()
    assert outcome(runs / "run") == outcome(runs / "unbroken")
    assert checkpoints(runs / "run")[-1]["attempt"] == 3
    assert both().finish().out.splitlines()[-2:] == [weights, weights]  # each rank has the finished run's model


@pytest.mark.parametrize("leaves", [True, False])
def test_no_thread_of_the_ranks_is_left_to_abort_the_exit(start, leaves):
    assert start("ranks_program.py", ranks=2, leaves=leaves).finish().out.split() == ["ended", "ended"]


@slow
def test_three_ranks_are_exact_or_say_how_to_be(start, runs):
    advice = "find_unused_parameters=True"
    assert advice in start(LOOP, ranks=3, url=runs.url, name="usual", epochs=1).finish().err
    options = {"ranks": 3, "url": runs.url, "parallel": {"find_unused_parameters": True}}
    assert "by rounding" not in start(LOOP, name="unbroken", **options).finish().err
    start(LOOP, kill=7, **options).finish(1)
    start(LOOP, **options).finish()
    assert outcome(runs / "run") == outcome(runs / "unbroken")


@pytest.mark.parametrize(
    ("module", "missing"), [("torch", "torch"), ("transformers", "transformers"), ("lightning", "lightning")]
)
def test_a_missing_extra_names_its_install_command(command, module, missing):
    program = f"import sys; sys.modules['{missing}'] = None; import framework.embedded.{module}"
    assert f"pip install 'durable-training[{module}]'" in command.start_python("-c", program).finish(1).err


def test_xgboost_imports_none_of_this(command, few_flights):
    modules = command(*few_flights, "trainer.rounds=2", env={"PYTHONPROFILEIMPORTTIME": "1"}).imported
    assert "xgboost" in modules
    assert not modules & {"torch", "transformers", "diffusers", "lightning", "peft", "framework.trainers.torch"}
