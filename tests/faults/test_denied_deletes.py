"""Tidying up is no part of a run's result, so a store may forbid it. A store that is away still fails the run."""

import errno
from pathlib import Path

import pytest

from devtools import stored
from framework.runs import status


def is_delete(request):
    return request.method == "DELETE" or (request.method == "POST" and "delete" in request.path.partition("?")[2])


@pytest.mark.usefixtures("prune_each_commit")
def test_a_bucket_that_denies_deletes(scenario, cli, link, s3):
    link.rule = lambda request: "denied" if is_delete(request) else None
    settings = [*scenario.settings, "storage=s3", "run.name=a"]
    err = cli(*settings).err
    assert err.count("Warning") == err.count("refuses deletes") == 1
    assert len(list(filter(is_delete, link.requests))) == 1
    assert stored.outcome(s3 / "a") == scenario.outcome
    assert stored.steps(s3 / "a") == list(range(1, 11))
    assert status.verify(s3 / "a") == []
    assert "already finished" in cli(*settings).err


@pytest.mark.usefixtures("quick_retries")
def test_an_outage_during_a_delete(scenario, cli, link, s3, tmp_path):
    link.rule = lambda request: "busy" if is_delete(request) else None
    assert "Could not delete" in cli(*scenario.settings, "storage=s3", "run.name=a", code=3).err
    link.rule = lambda request: None
    scenario.check_rerun(cli, s3 / "a", tmp_path)


@pytest.mark.parametrize(("number", "code"), [(errno.EPERM, 0), (errno.EIO, 3)])
def test_a_folder_that_keeps_its_files(scenario, cli, runs, monkeypatch, number, code):
    unlink = Path.unlink

    def fails(path, missing_ok=False):
        if path.is_relative_to(runs.path):
            raise OSError(number, "planted")
        unlink(path, missing_ok)

    runs.put("a/.left.framework-partial", b"")
    monkeypatch.setattr(Path, "unlink", fails)
    assert "planted" in cli(*scenario.settings, "run.name=a", code=code).err
    assert code or stored.outcome(runs / "a") == scenario.outcome
