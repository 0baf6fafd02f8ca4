import shutil

import pytest

from devtools import stored
from devtools.saboteur import sabotage
from framework.runs.checkpoints.reader import CheckpointReader
from framework.runs.claim import Claim

DAMAGE = {
    "missing": lambda content: None,
    "empty": lambda content: b"",
    "cut": lambda content: content[:-1],
    "flipped": lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
}


def damage(run, name, kind):
    content = DAMAGE[kind](stored.read(run, name))
    run.delete([name]) if content is None else run.put(name, content)


@pytest.fixture(scope="module")
def settings(few_flights):
    return [*few_flights, "trainer.rounds=40", "trainer.params.subsample=0.7", "hooks.checkpoint.every_n_steps=1"]


@pytest.fixture(scope="module")
def prepared(cli_in, settings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("damage")
    cli_in(folder, *settings, "run.name=unbroken")
    cli_in(folder, *settings, "run.name=a", "retention.keep_last=2", *sabotage("raise", 31), code=1)
    return folder / "runs"


@pytest.fixture
def run(prepared, runs):
    """A run that failed after storing step 30."""
    shutil.copytree(prepared, runs.path)
    return runs / "a"


@pytest.mark.parametrize("kind", DAMAGE)
@pytest.mark.parametrize("file", ["manifest", "part"])
def test_a_damaged_newest_checkpoint_falls_back_with_a_warning(command, cli, run, runs, settings, kind, file):
    damage(run, stored.checkpoints(run)[-1]["files"][0 if file == "manifest" else -1], kind)
    done = (command if file == "part" else cli)(*settings, "run.name=a")
    assert "Warning: The checkpoint of step 30 is" in done.err
    assert "from step 29 " in done.err
    assert stored.outcome(run) == stored.outcome(runs / "unbroken")
    assert stored.steps(run) == [36, 37, 38, 39, 40]


def test_no_one_file_costs_more_than_one_checkpoint(cli, run, runs, prepared, settings):
    names = [entry.name for entry in run.files("checkpoints")]
    assert len(names) > 4
    for name in names:
        shutil.rmtree(runs.path)
        shutil.copytree(prepared, runs.path)
        damage(run, f"checkpoints/{name}", "flipped")
        err = cli(*settings, "run.name=a").err
        assert "from step 29 " in err or "from step 30 " in err
        assert stored.outcome(run) == stored.outcome(runs / "unbroken")


def test_checkpoints_that_a_newer_attempt_has_pruned_are_no_damage(cli, run, settings, monkeypatch):
    unpack = CheckpointReader.unpack

    def unpack_after_a_takeover(self, *arguments):
        Claim.take(run)
        self.store.delete([entry.name for entry in self.store.files()])
        return unpack(self, *arguments)

    monkeypatch.setattr(CheckpointReader, "unpack", unpack_after_a_takeover)
    assert "has taken over" in cli(*settings, "run.name=a", code=4).err


def test_if_all_are_damaged_the_run_stops_and_keeps_them(command, run, settings):
    for checkpoint in stored.checkpoints(run):
        damage(run, checkpoint["files"][0], "cut")
    before = stored.everything(run / "checkpoints")
    done = command(*settings, "run.name=a", code=1)
    assert "Every checkpoint" in done.err
    assert "Traceback" not in done.err
    assert stored.everything(run / "checkpoints") == before


@pytest.mark.usefixtures("run")
@pytest.mark.slow
def test_verify_finds_damage_in_every_hashed_file(command, cli, runs):
    run, verify = runs / "unbroken", ["task=status", "task.verify=true", "run.name=unbroken"]
    assert "Every stored hash matches" in command(*verify).out
    names = [f"checkpoints/{entry.name}" for entry in run.files("checkpoints")]
    for name in [*names, "model/model.ubj", "model/schema.json", "metrics.jsonl", "result.json", "config.yaml"]:
        intact = stored.read(run, name)
        damage(run, name, "flipped")
        assert name in cli(*verify, code=1).err
        run.put(name, intact)
    damage(run, "model/model.ubj", "missing")
    assert command(*verify, "task.format=json", code=1).json["damage"] == ["model/model.ubj is missing"]
