import signal

import pytest

from devtools import stored
from devtools.command import PATIENCE, wait_for
from devtools.saboteur import sabotage


@pytest.mark.parametrize(("name", "code"), [("SIGTERM", 143), ("SIGINT", 130), ("SIGHUP", 129), ("SIGUSR1", 138)])
def test_the_current_round_is_stored_and_no_further_job_starts(command, cli, s3, few_flights, name, code):
    sweep = [*few_flights, "storage=s3", "trainer.rounds=20", "-m", "trainer.params.max_depth=2,3"]
    done = command(*sweep, *sabotage(name, 7), code=code)
    [run] = s3.folders()
    assert "Traceback" not in done.err
    assert f"Stopped by {name}." in done.err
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


def test_a_closed_terminal_stores_the_round(command, runs, few_flights):
    program = f"""
import os, pty, signal, sys
child, terminal = pty.fork()
if not child:
    signal.alarm({PATIENCE})  # it has left the process group that the fixture ends
    os.execv(sys.executable, [sys.executable, "-m", "framework", *sys.argv[1:]])
shown = b""
while b"stored" not in shown:
    shown += os.read(terminal, 4096)
os.close(terminal)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    settings = [*few_flights, "run.name=a", "trainer.rounds=1000000"]
    command.start_python("-c", program, *settings, env={"TERM": "xterm", "COLUMNS": "200"}).finish(129)
    assert stored.result(runs / "a")["status"] == "interrupted"
    assert stored.steps(runs / "a")[-1] == stored.result(runs / "a")["step"]


def test_under_nohup_a_hangup_changes_nothing(command, runs, few_flights):
    nohup = "import os, sys; os.execvp('nohup', ['nohup', sys.executable, '-m', 'framework', *sys.argv[1:]])"
    command.start_python("-c", nohup, *few_flights, "run.name=a", "trainer.rounds=9", *sabotage("SIGHUP", 3)).finish()
    assert stored.result(runs / "a").items() >= {"status": "finished", "step": 9}.items()


@pytest.mark.parametrize(
    ("handler", "code", "shown"),
    [
        ("", 138, ""),
        ("signal.signal(signal.SIGUSR1, lambda *_: print('mine', file=sys.stderr))", 0, "mine"),
        ("faulthandler.register(signal.SIGUSR1)", 0, "most recent call first"),
    ],
)
def test_a_program_keeps_a_signal_that_it_handles(command, runs, handler, code, shown):
    program = f"""
import faulthandler, signal, sys
import numpy, xgboost
from framework.embedded.xgboost import train

{handler}
rows = xgboost.DMatrix(numpy.eye(9), numpy.arange(9))
hook = dict(type="saboteur", action="SIGUSR1", step=3, drained=True)
settings = {{"custom_imports": "devtools.saboteur", "hooks.saboteur": hook}}
train({{}}, rows, 6, storage_url="runs", run_name="a", settings=settings)
"""
    assert shown in command.start_python("-c", program).finish(code).err
    assert stored.steps(runs / "a") == [3 if code else 6]


def test_a_second_ctrl_c_does_not_wait_for_a_dead_store(command, link, few_flights):
    link.rule = lambda request: "cut" if request.method == "PUT" and request.path.endswith((".ckpt", ".log")) else None
    running = command.start(*few_flights, "storage=s3", *sabotage("SIGINT", 3))
    running.wait_for_line("Cannot write")
    running.process.send_signal(signal.SIGINT)
    assert "Traceback" not in running.finish(130).err


def test_a_signal_during_a_fork_abandons_the_work_once_the_fork_is_over(command):
    program = """
import multiprocessing, os, signal, time
from framework.core import errors, signals

os.register_at_fork(after_in_parent=lambda: signal.raise_signal(signal.SIGTERM) or print("whole"))
try:
    with signals.deferred(), signals.abandonable():
        multiprocessing.get_context("fork").Process().start()
        time.sleep(600)
except errors.Abandoned as stop:
    raise SystemExit(stop.exit_code)
"""
    done = command.start_python("-c", program).finish(143)
    assert (done.out, done.err) == ("whole\n", "")


STUCK = """
import ctypes, pathlib
from framework.cli.process import run
from framework.runs.checkpoints.reader import CheckpointReader
from framework.trainers.xgboost import boosting, margins

owner, name = {place}
original = getattr(owner, name)

def stuck(*arguments):
    if name != "matrices_of" or len(arguments[2]) > 100:  # not in the trial round
        pathlib.Path("stuck").touch()
        while True:
            ctypes.CDLL(None).system(b"sleep 600")  # a call into C that no signal cuts short
    return original(*arguments)

setattr(owner, name, stuck)
run()
"""


@pytest.mark.parametrize("place", ["CheckpointReader, 'unpack'", "boosting, 'matrices_of'", "margins.Margins, 'of'"])
def test_a_signal_does_not_wait_while_there_is_nothing_to_store(command, cli, runs, few_flights, tmp_path, place):
    settings = [*few_flights, "trainer.rounds=9", "hooks.export.every_n_steps=100"]
    cli(*settings, "run.name=unbroken")
    cli(*settings, "run.name=a", "trainer.rounds=4")
    model = stored.outcome(runs / "a")["model"]
    runs.delete(["a/cache/margins.npz"])
    running = command.start_python("-c", STUCK.format(place=place), *settings, "run.name=a")
    wait_for((tmp_path / "stuck").exists)
    running.process.send_signal(signal.SIGTERM)
    assert "Traceback" not in running.finish(143).err
    assert (stored.steps(runs / "a"), stored.outcome(runs / "a")["model"]) == ([4], model)
    assert "unpack" in place or stored.result(runs / "a")["status"] == "interrupted"
    cli(*settings, "run.name=a")
    assert stored.outcome(runs / "a") == stored.outcome(runs / "unbroken")
