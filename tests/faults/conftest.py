import shutil
from dataclasses import dataclass

import pytest

from devtools import stored
from framework.runs import status
from framework.runs.checkpoints.manifest import Name


@dataclass(frozen=True)
class Scenario:
    """A short run that writes parts, prunes and exports, with the outcome that it has when nothing goes wrong."""

    settings: list
    outcome: dict

    def check_survival(self, run, committed):
        """`committed` holds the paths of the manifests that the store has accepted."""
        steps = sorted({Name.parse(path.rpartition("/")[2]).step for path in committed})
        assert set(steps[-2:]) <= set(stored.steps(run)), "a checkpoint that retention names is gone"
        assert not [fault for fault in status.verify(run) if "checkpoints/" in fault], "a checkpoint is incomplete"

    def check_rerun(self, cli, run, tmp_path):
        shutil.rmtree(tmp_path / ".framework", ignore_errors=True)
        cli(*self.settings, f"storage.url={run.parent.url}", f"run.name={run.name}")
        assert stored.outcome(run) == self.outcome
        assert status.verify(run) == []
        kept = stored.checkpoints(run)
        assert [checkpoint["step"] for checkpoint in kept] == [9, 10]
        files = {f"checkpoints/{entry.name}" for entry in run.files("checkpoints")}
        assert files == {name for checkpoint in kept for name in checkpoint["files"]}


@pytest.fixture(scope="session")
def scenario(cli_in, penguins, tmp_path_factory):
    settings = [f"data.train={penguins}", "data.label=species", "trainer.rounds=10", "trainer.params.subsample=0.6"]
    settings += ["hooks.checkpoint.every_n_steps=1", "retention.keep_last=2", "hooks.export.every_n_steps=6"]
    settings += ["hooks.sync.every_n_steps=100"]  # its requests come at the end, and so in a fixed order
    folder = tmp_path_factory.mktemp("unbroken")
    cli_in(folder, *settings, "run.name=a")
    return Scenario(settings, stored.outcome(stored.local(folder / "runs/a")))


@pytest.fixture
def strike(link):
    """Sets the proxy's rule, and returns the list that collects the requests that it breaks."""

    def strike(rule):
        struck = []

        def recorded(request):
            if fault := rule(request):
                struck.append(request)
            return fault

        link.rule = recorded
        return struck

    return strike


@pytest.fixture
def prune_each_commit(monkeypatch):
    """Rapid checkpoints normally share a round of deletions, which would leave few for a fault to strike."""
    monkeypatch.setattr("framework.runs.checkpoints.pruner._MOST_COMMITS", 1)


@pytest.fixture
def cache_often(monkeypatch):
    """A short run normally stores its cache only at the end, which would leave none for a resume to find."""
    monkeypatch.setattr("framework.runs.checkpoints.cache._FEWEST_STEPS_BETWEEN", 4)
    monkeypatch.setattr("framework.runs.checkpoints.cache._TRAINING_PER_UPLOAD", 0)


class HeldBack:
    """Stands in for the committer's store, and delays the writes of the names with one ending."""

    def __init__(self, store, ending):
        self.store, self.ending, self.held = store, ending, []

    def put(self, name, content):
        self.held.append((name, content)) if name.endswith(self.ending) else self.store.put(name, content)

    def flush(self):
        while self.held:
            self.store.put(*self.held.pop(0))


@pytest.fixture(params=["a manifest before its files", "a prune before the commit"])
def planted_bug(request, monkeypatch):
    """Breaks the order of writes in the product itself. Returns the complaint that the suite must raise."""
    from framework.runs.checkpoints.committer import Committer
    from framework.training.checkpointer import Checkpointer

    is_early_manifest, start = "files" in request.param, Checkpointer.restore

    def start_broken(checkpointer, *arguments):
        start(checkpointer, *arguments)
        committer, pruner = checkpointer._committer, checkpointer._pruner
        store = committer._store = HeldBack(committer._store, ".zst" if is_early_manifest else ".ckpt")
        owner, name = (committer, Committer.commit.__name__) if is_early_manifest else (pruner, "after_commit")
        step = getattr(owner, name)
        setattr(owner, name, lambda *arguments: (step(*arguments), store.flush())[0])

    monkeypatch.setattr(Checkpointer, "restore", start_broken)
    return "a checkpoint is incomplete" if is_early_manifest else "retention names is gone"
