"""A run that goes on while it is being read prunes checkpoints and replaces files. That is no damage."""

import shutil
from itertools import count

import pytest

from devtools import stored
from devtools.saboteur import sabotage
from framework import ConfigError
from framework.models.search import model_at
from framework.runs import status
from framework.runs.claim import Claim
from framework.testing import FaultyStorage


@pytest.fixture(scope="module")
def states(cli_in, few_flights, tmp_path_factory):
    """A folder with one run as it was after step 10, and with the same run at its end."""
    folder = tmp_path_factory.mktemp("live")
    hooks = ["hooks.checkpoint.every_n_steps=1", "hooks.export.every_n_steps=5", "hooks.early_stopping=null"]
    settings = [*few_flights, *hooks, "run.name=a", "trainer.rounds=20", "retention.keep_last=2"]
    cli_in(folder, *settings, *sabotage("raise", 11), code=1)
    shutil.copytree(folder / "runs/a", folder / "earlier")
    cli_in(folder, *settings)
    shutil.copytree(folder / "runs/a", folder / "later")
    return folder


@pytest.fixture
def at_every_moment(states, tmp_path, monkeypatch):
    """Calls `look` again and again. Each time, the run reaches its end one storage operation later."""
    monkeypatch.setattr(status, "WAITS_FOR_HASHES", [0])
    monkeypatch.setattr("framework.runs.checkpoints.reader._READS_AT_ONCE", 1)

    def become(state):
        shutil.rmtree(tmp_path / "a", ignore_errors=True)
        shutil.copytree(states / state, tmp_path / "a")

    def look_while_it_ends(look, moment):
        def rule(operation):
            if operation.number == moment:
                become("later")
            return operation.perform()

        become("earlier")
        return look(FaultyStorage(str(tmp_path), rule).root / "a")

    def each(look):
        for moment in count():
            seen = look_while_it_ends(look, moment)
            if status.summarise(stored.local(tmp_path / "a"))["status"] != "finished":
                assert moment > 2, "the look ended before the run could move"
                return
            yield seen

    return each


def test_verify_finds_nothing(at_every_moment):
    for faults in at_every_moment(status.verify):
        assert faults == []


def test_status_shows_no_damaged_checkpoint(at_every_moment):
    for described in at_every_moment(status.describe):
        assert not any(checkpoint["damaged"] for checkpoint in described["checkpoints"])


def test_a_checkpoint_is_loaded_or_no_longer_kept(at_every_moment):
    def load(run):
        try:
            return sorted(model_at(run.parent / "a@10"))
        except ConfigError as error:
            assert "keeps no checkpoint of step 10. It has: " in str(error)
            return None

    assert None in list(at_every_moment(load))


def test_a_history_that_is_cut_off_names_the_cause(at_every_moment, caplog):
    lengths = {len(history) for history in at_every_moment(lambda run: status.history(run, 100))}
    assert lengths <= {0, 10, 20}
    assert "step 10 was pruned while it was being read" in caplog.text
    assert "damaged" not in caplog.text


def test_damage_is_still_found_in_a_live_run(states, tmp_path):
    shutil.copytree(states / "earlier", tmp_path / "a")
    run = stored.local(tmp_path / "a")
    Claim.take(run)
    part = stored.checkpoints(run)[-1]["files"][-1]
    run.delete([part])
    run.put("model/model.ubj", b"cut")
    assert status.verify(run) == [
        "model/model.ubj does not match its hash. The run is alive and may be replacing it, so check again later",
        f"{part} is missing",
    ]
