"""A fault at each storage operation of a run in turn, then a rerun on an empty disk."""

import random
import shutil
from dataclasses import replace

import pytest

from devtools import stored
from devtools.command import wait_for
from framework import StorageError
from framework.config import Composer
from framework.config.job import build_job
from framework.tasks.execution import Caller, execute
from framework.testing import FaultyStorage

FAULTS = ["refused", "applied but reported as failed", "the last before a crash"]


class Fault:
    def __init__(self, kind, number):
        self.kind, self.number, self.has_struck, self.committed = kind, number, False, []

    def __call__(self, operation):
        strikes = operation.number == self.number
        if strikes:
            self.target = (operation.name, str(operation.arguments[0]).rpartition("/")[2])
        if (strikes and self.kind == "refused") or (self.has_struck and "crash" in self.kind):
            self.has_struck = True
            raise StorageError("injected")
        result = operation.perform()
        if operation.name == "put" and operation.arguments[0].endswith(".ckpt"):
            self.committed.append(operation.arguments[0])
        if strikes:
            self.has_struck = True
            raise StorageError("injected")
        return result


@pytest.fixture
def sweep(scenario, cli, runs, tmp_path, prune_each_commit, cache_often):
    [composed], _ = Composer().jobs([*scenario.settings, f"run.work_dir={tmp_path}/.framework"], sweeping=False)

    def attempt(name, fault):
        shutil.rmtree(tmp_path / ".framework", ignore_errors=True)
        job = build_job({**composed.config, "run": {**composed.config["run"], "name": name}})
        try:
            execute(replace(job, storage=FaultyStorage(runs.url, fault)), Caller.PROGRAM).unwrap()
        except StorageError as error:
            assert fault.has_struck and "injected" in str(error), f"another failure came first: {error}"
        else:
            assert not fault.has_struck, "a failure was swallowed"

    def sweep(kind, *, resumed=False, rerun=True):
        """Returns the operations that were struck, each with its file's name."""
        struck = []
        for number in range(1000):
            run, fault = runs / str(number), Fault(kind, number)
            if resumed:
                attempt(run.name, earlier := Fault(FAULTS[2], 42))
                assert earlier.has_struck and earlier.committed, "there is nothing to resume from"
                fault.committed = earlier.committed
            attempt(run.name, fault)
            if not fault.has_struck:
                return struck
            struck.append(fault.target)
            scenario.check_survival(run, fault.committed)
            if rerun:
                scenario.check_rerun(cli, run, tmp_path)
        raise AssertionError("the run never ended")

    return sweep


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[] if "crash" in kind else pytest.mark.slow) for kind in FAULTS]
)
@pytest.mark.parametrize("resumed", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_failure(sweep, kind, resumed):
    struck = sweep(kind, resumed=resumed)
    assert len(struck) > 40
    assert struck.count(("put", "margins.npz")) > 1
    assert {("get", "plan.json"), ("put", "plan.json")} <= set(struck)
    assert (("download", "margins.npz") in struck) == resumed


def test_the_sweep_catches_a_planted_bug(sweep, planted_bug):
    with pytest.raises(AssertionError, match=planted_bug):
        sweep(FAULTS[2], rerun=False)


REQUESTS = 90
SURE_REQUESTS = 50
"""Timing decides how many requests a run makes, but it never makes fewer than this."""
QUICK = random.Random(0).sample(range(SURE_REQUESTS), 1)


@pytest.mark.parametrize("kind", ["kill", "hang"])
@pytest.mark.parametrize(
    "number", [pytest.param(n, marks=[] if n in QUICK else pytest.mark.slow) for n in range(REQUESTS)]
)
def test_a_real_process_on_s3(scenario, command, cli, link, s3, tmp_path, number, kind):
    """The process is killed while the request is in flight, or the request is never answered."""

    def rule(request):
        if request.number == number and kind == "kill":
            running.kill()
        return "hang" if request.number == number and kind == "hang" else None

    link.rule = rule
    # The limit holds for healthy requests too, which a busy machine delays. Within 10 s there is no second try.
    limit = ["storage.retry_seconds=9"] if kind == "hang" else []
    running = command.start(*scenario.settings, "storage=s3", "run.name=a", *limit)
    code = running.finish(None).code
    sent = link.requests[:]
    if kind == "hang" and number < len(sent) and not code:  # only the heartbeat may lose a request
        assert "/heartbeats/" in sent[number].path or sent[number].path.endswith("/attempts/2.json")
        assert stored.outcome(s3 / "a") == scenario.outcome
        return
    assert code == (0 if number >= len(sent) else {"kill": -9, "hang": 3}[kind])
    assert code or number >= SURE_REQUESTS, "the fault never struck: lower SURE_REQUESTS"
    assert code or len(sent) <= REQUESTS, "the run has grown: raise REQUESTS"
    if not code:
        pytest.skip(f"the run ended after {len(sent)} requests")
    committed = [request for request in sent if request.method == "PUT" and request.path.endswith(".ckpt")]
    if kind == "kill" and sent[number] in committed:
        wait_for(lambda: s3.get(sent[number].path.split("/", 3)[3]))
    scenario.check_survival(s3 / "a", [r.path for r in committed if kind == "kill" or r.number != number])
    link.rule = lambda request: None
    scenario.check_rerun(cli, s3 / "a", tmp_path)
