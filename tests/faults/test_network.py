"""Passing faults between the run and MinIO are retried, and change nothing."""

import os
import random
import threading

import pytest

from devtools import stored
from devtools.command import wait_for
from devtools.saboteur import sabotage
from framework import HOOKS, Hook
from framework.storage import Storage

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("fault", ["busy", "cut", "cut reply", "lost reply"])
def test_bursts(scenario, cli, strike, s3, tmp_path, fault, seed):
    starts = random.Random(seed).sample(range(250), 40)
    numbers = {start + offset for start in starts for offset in range(2)}
    struck = strike(lambda request: fault if request.number in numbers else None)
    assert "sabotaged" in cli(*scenario.settings, "storage=s3", "run.name=a", *sabotage("raise", 9), code=1).err
    in_first_attempt = len(struck)
    scenario.check_rerun(cli, s3 / "a", tmp_path)
    assert 0 < in_first_attempt < len(struck)
    assert {"GET", "PUT"} <= {request.method for request in struck}
    assert [entry.name for entry in s3.files("a/attempts") if "ledger" not in entry.name] == ["1.json", "2.json"]


def test_the_first_reply_to_every_request_is_lost(scenario, cli, strike, s3, tmp_path):
    struck = strike(lambda request: None if request.number % 2 else "lost reply")
    scenario.check_rerun(cli, s3 / "a", tmp_path)
    assert len([request for request in struck if request.path.endswith(".ckpt")]) >= 10


def test_a_slow_link(scenario, cli, link, s3, tmp_path):
    link.round_trip, link.bytes_per_second = 0.04, 100_000
    scenario.check_rerun(cli, s3 / "a", tmp_path)
    assert len([request for request in link.requests if request.path.endswith(".ckpt")]) >= 10


@pytest.mark.parametrize("fault", ["lost reply", "denied"])
def test_a_multipart_upload_is_completed_or_aborted(server, strike, s3, fault):
    completions = (fault for _ in range(1))
    struck = strike(lambda r: next(completions, None) if r.method == "POST" and "uploadId" in r.path else None)
    content = os.urandom(17 * 2**20)
    if fault == "denied":
        with pytest.raises(Exception, match="AccessDenied"):
            Storage(s3.url).root.put("large", content)
    else:
        Storage(s3.url).root.put("large", content)
    assert len(struck) == 1
    assert s3.get("large") == (None if fault == "denied" else content)
    bucket, _, folder = s3.path.partition("/")
    assert not server.client().list_multipart_uploads(Bucket=bucket, Prefix=f"{folder}/large").get("Uploads")


def test_training_never_waits_for_a_store_that_is_away(cli, strike, s3, few_flights):
    trained = threading.Event()

    @HOOKS.register_module("last_step", force=True)
    class LastStep(Hook):
        def after_step(self, run):
            if run.step == run.plan.total_steps:
                wait_for(lambda: struck, "the first write of a checkpoint")
                trained.set()

    struck = strike(lambda request: "cut" if ".ckpt" in request.path and not trained.is_set() else None)
    timers = ["hooks.checkpoint.every_seconds=0", "hooks.history.every_seconds=0", "storage.retry_seconds=60"]
    cli(*few_flights, "storage=s3", "run.name=a", "trainer.rounds=200", "+hooks.last.type=last_step", *timers)
    assert stored.steps(s3 / "a")[-1] == 200
    assert len({request.path for request in struck}) == 1, "a later checkpoint overtook the one that was held up"
