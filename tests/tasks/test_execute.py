"""`execute` runs a job in any process, with the command's logs, signals and hooks."""

import os
import pickle
import threading
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import pytest

from devtools import stored
from devtools.saboteur import sabotage
from framework import Hook, StorageError
from framework.config import Composer
from framework.tasks.execution import Caller, Outcome, build, execute
from framework.training import plan


@pytest.fixture
def job(few_flights, tmp_path):
    def job(*overrides, sweep=None):
        folders = [f"storage.url={tmp_path}/runs", f"run.work_dir={tmp_path}/work"]
        [composed], _ = Composer().jobs([*few_flights, *folders, "trainer.rounds=6", *overrides], sweeping=False)
        return build(composed.config, sweep)

    return job


def test_jobs_run_in_another_process(job, runs, listener, capfd, monkeypatch):
    monkeypatch.setenv("MY_PASSWORD", "correct-horse")
    webhook = ["+hooks.told.type=webhook", f"+hooks.told.url={listener.url}"]
    secret = job("run.name=c", "data.label=${oc.env:MY_PASSWORD}")
    monkeypatch.delenv("MY_PASSWORD")  # the other process can know it only from the job

    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        stopped = pool.submit(execute, job("run.name=a", *webhook, *sabotage("SIGTERM", 3))).result()
        resumed = pool.submit(execute, job("run.name=a", *webhook)).result()
        failed = pool.submit(execute, job("run.name=b", *sabotage("raise", 2))).result()
        refused = pool.submit(execute, secret).result()
        first = pool.submit(execute, job(sweep=Counter())).result()
        twin = pool.submit(execute, job("retention=all", sweep=first.sweep)).result()
        assert pool.submit(os.getpid).result() != os.getpid()

    assert [each.exit_code for each in (stopped, resumed, failed, refused)] == [143, 0, 1, 2]
    assert (stopped.result["step"], resumed.result["step"]) == (3, 6)
    assert [message["status"] for message in listener.messages] == ["failed", "completed"]
    assert twin.result["name"] == f"{first.result['name']}-2"
    logged = capfd.readouterr().err
    assert "from step 3 " in logged
    assert "RuntimeError: sabotaged" in logged
    assert "correct-horse" not in logged

    execute(job("run.name=here"), Caller.PROGRAM).unwrap()
    assert stored.outcome(runs / "a") == stored.outcome(runs / "here")


def test_a_job_with_a_replaced_part_is_not_sent_as_another(job):
    with pytest.raises(pickle.PicklingError, match="hooks"):
        pickle.dumps(replace(job(), hooks={}))


def test_an_error_that_cannot_be_pickled_keeps_its_message_and_exit_code():
    error = StorageError("no answer")
    error.connection = threading.Lock()
    outcome = pickle.loads(pickle.dumps(Outcome(None, (error,), True, None)))
    assert (outcome.exit_code, str(outcome.errors[0])) == (3, "StorageError: no answer")


@pytest.mark.parametrize(("caller", "heard"), [(Caller.PROGRAM, ["finished", "sabotaged"]), (Caller.TASK, [])])
def test_hooks_hear_of_each_ending_once(job, caller, heard):
    class Listening(Hook):
        def after_task(self, task, result, error):
            endings.append(str(error) if error else result["status"])

    endings = []
    for each in (job("run.name=a"), job("run.name=b", *sabotage("raise", 2))):
        execute(replace(each, hooks={**each.hooks, "mine": Listening()}), caller)
    assert endings == heard


def test_planning_names_the_run_and_stores_nothing(job, runs):
    with plan(job()) as planned:
        name = planned.run.name
    assert not runs.files()
    assert execute(job(), Caller.PROGRAM).unwrap()["name"] == name
