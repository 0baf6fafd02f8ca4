"""A trainer may export any files, as bytes, paths or functions, and need not score rows."""

import json
import pickle
from copy import deepcopy
from hashlib import sha256

import pytest

from devtools import stored
from devtools.saboteur import sabotage
from framework import TRAINERS, CannotScoreError, ModelFiles, Plan, Snapshot, Storage, Trainer
from framework.models.reference import fetch, resolve
from framework.testing import TrainerContract

LARGE = 2**20 + 1
SETTINGS = [
    "trainer.type=sharded",
    "trainer.rounds=8",
    "~trainer.params",
    "~trainer.base_model",
    "~trainer.training_metrics",
]


@TRAINERS.register_module("sharded", force=True)
class Sharded(Trainer):
    """Each step's export has a shard of another name, and it writes over the file that it exported last."""

    def __init__(self, rounds: int = 8):
        self.rounds, self.step = rounds, 0

    def prepare(self, setup):
        self.weights = setup.scratch / "weights"
        return Plan("sharded", self.rounds, {}, ["valid/loss"])

    def train(self, first_step, step_done):
        for step in range(first_step + 1, self.rounds + 1):
            self.step = step
            self.weights.write_bytes(bytes([self.step]) * LARGE)
            if not step_done({"valid/loss": abs(self.step - 3)}):
                return

    def export(self, step):
        self.weights.write_bytes(bytes([self.step]) * LARGE)
        return {
            "schema.json": b'{"trainer": "sharded"}',
            "README.md": b"# Mine\n",
            f"unet/shard-{self.step}.bin": self.weights,
            "unet/config.json": lambda path: path.write_text(str(self.step)),
        }

    def snapshot(self, step):
        files = self.export(step) | {"unet/config.json": str(step).encode()}
        return Snapshot(files | {f"unet/shard-{step}.bin": self.weights.read_bytes()})

    def restore(self, folder):
        self.step = int((folder / "unet/config.json").read_text())


def model_at(step):
    files = {"README.md": b"# Mine\n", "unet/config.json": b"%d" % step}
    return files | {f"unet/shard-{step}.bin": bytes([step]) * LARGE}


def files_in(folder):
    files = stored.everything(folder)
    assert json.loads(files.pop("schema.json"))["trainer"] == "sharded"
    return files


class TestSharded(TrainerContract):
    @pytest.fixture
    def settings(self):
        return SETTINGS


def test_the_best_step_survives_a_resume_and_later_writes(cli, runs):
    settings = [*SETTINGS, "run.name=a", "hooks.early_stopping.patience=4", "hooks.checkpoint.every_n_steps=1"]
    cli(*settings, *sabotage("raise", 6), code=1)
    assert "from step 5 " in cli(*settings).err
    assert files_in(runs / "a/model") == model_at(3)


def test_a_run_keeps_no_file_of_an_earlier_export(cli, runs):
    for rounds in (4, 6):
        cli(*SETTINGS, "run.name=a", "hooks.export.every_n_steps=1", f"trainer.rounds={rounds}")
        runs.put("a/model/notes.txt", runs.get("a/model/notes.txt") or b"since step %d" % rounds)
        assert files_in(runs / "a/model") == model_at(rounds) | {"notes.txt": b"since step 4"}
        cli("task=status", "task.verify=true")


def test_delivery_replaces_the_earlier_export_and_nothing_else(cli, runs, tmp_path):
    served = stored.local(tmp_path / "served")
    served.put("unet/notes.txt", b"theirs")
    served.put("README.md", b"theirs")
    deliver = [*SETTINGS, "run.name=a", "+hooks.deliver.type=deliver", "+hooks.deliver.destination=served"]
    for rounds in (4, 6):
        cli(*deliver, f"trainer.rounds={rounds}")
        assert files_in(served) == model_at(rounds) | {"unet/notes.txt": b"theirs"}
    assert runs.get("a/replaced/attempt-1/README.md") == b"theirs"
    assert "already finished" in cli(*deliver, "trainer.rounds=6").err

    for reference in ("served", "served/schema.json", "served/README.md", "runs/a", "runs/a@6"):
        done = cli("task=publish", f"task.model={reference}", "publishing=registry", "model.name=m", "task.format=json")
        receipt = done.json["published"]["registry"]
        assert (receipt["version"], files_in(stored.local(receipt["url"]))) == (1, model_at(6)), reference


def test_a_folder_is_not_delivered_to_one_file(cli, tmp_path):
    done = cli(*SETTINGS, "+hooks.deliver.type=deliver", "+hooks.deliver.destination=out/m.safetensors", code=2)
    assert "Name a folder" in done.err
    assert not (tmp_path / "out").exists()


def test_it_is_promoted_unscored_and_conditions_are_refused_before_training(cli, runs, hub, penguins):
    publishing = [*SETTINGS, "publishing=[registry,huggingface]", "publishing.repo_id=m", "model.name=m"]
    for rounds in (2, 4):
        assert "promoted. It was not scored" in cli(*publishing, f"trainer.rounds={rounds}").err
    assert hub.files("me/m").keys() == {*model_at(4), "schema.json", ".gitattributes"}
    assert hub.files("me/m").items() > model_at(4).items()

    condition = "gate.conditions=[{metric:auc,operator:ge,threshold:0.5}]"
    assert "cannot predict here" in cli(*publishing, "run.name=b", condition, code=2).err
    assert not runs.files("b")
    assert "loads no models" in cli("task=predict", "task.model=hf://me/m", f"task.input={penguins}", code=2).err


def test_a_model_may_turn_out_not_to_score_only_when_it_is_loaded(cli, few_flights, monkeypatch):
    def refuse(folder):
        raise CannotScoreError("It detects objects.")

    monkeypatch.setattr("framework.trainers.xgboost.trainer.XGBoostTrainer.load", refuse)
    publishing = [*few_flights, "publishing=registry", "model.name=m"]
    cli(*publishing, "trainer.rounds=2")
    assert "promoted. It was not scored" in cli(*publishing, "trainer.rounds=3").err


def test_a_later_export_with_the_usual_names_replaces_the_shards(cli, runs, monkeypatch):
    cli(*SETTINGS, "run.name=a", "trainer.rounds=2")
    usual = {"schema.json": b'{"trainer": "sharded"}', "model.bin": b"whole"}
    monkeypatch.setattr(Sharded, "export", lambda trainer, step: usual)
    cli(*SETTINGS, "run.name=a", "trainer.rounds=3")
    assert stored.everything(runs / "a/model") == usual
    cli("task=status", "task.verify=true")


def test_the_files_do_what_a_dict_did_for_released_plugins(tmp_path):
    (tmp_path / "file").write_bytes(b"1")
    files = ModelFiles({"a": tmp_path / "file"})
    assert {"b": b"2"} | files == files | {"b": b"2"} == {"a": b"1", "b": b"2"}
    assert files.copy() == deepcopy(files) == pickle.loads(pickle.dumps(files)) == {"a": b"1"}


def test_an_export_without_a_schema_is_a_model_that_cannot_score(cli, monkeypatch):
    export = Sharded.export
    monkeypatch.setattr(Sharded, "export", lambda *given: dict(list(export(*given).items())[1:]))
    for rounds in (2, 3):
        done = cli(*SETTINGS, "publishing=registry", "model.name=m", f"trainer.rounds={rounds}")
        assert "promoted. It was not scored" in done.err


def test_it_is_published_where_its_trainer_is_not_installed(cli, hub, monkeypatch):
    for name, rounds in (("a", 2), ("b", 3)):
        cli(*SETTINGS, f"run.name={name}", f"trainer.rounds={rounds}")
    monkeypatch.delitem(TRAINERS.module_dict, "sharded")
    for name in ("a", "b"):
        cli("task=publish", f"task.model={name}", "publishing=registry", "model.name=m")
    cli("task=rollback", "model.name=m", "publishing=huggingface")
    assert hub.files("me/m").items() > model_at(2).items()


def test_a_card_that_was_written_beside_it_is_kept(cli, hub, tmp_path):
    files = {"schema.json": b'{"trainer": "sharded"}', "model.bin": b"weights", "README.md": b"# Mine"}
    for name, content in files.items():
        stored.local(tmp_path / "copy").put(name, content)
    cli("task=publish", "task.model=copy/.", "publishing=huggingface")
    assert hub.files("me/copy").items() > files.items()


def test_a_released_plugins_checkpoint_is_the_model_that_it_was(cli, runs, tmp_path, monkeypatch):
    flat = {"schema.json": b'{"trainer": "sharded"}', "model.bin": b"weights", "state.json": b"{}"}
    monkeypatch.setattr(Sharded, "snapshot", lambda *_: Snapshot(flat | {"optimizer/state.bin": b"moments"}))
    cli(*SETTINGS, "run.name=a", "hooks.checkpoint.every_n_steps=1", *sabotage("raise", 3), code=1)
    digest = fetch("a@2", Storage(runs.url), tmp_path / "base", "trainer.base_model")
    assert stored.everything(stored.local(tmp_path / "base")) == flat
    # The identity of a run that went on from it holds this formula's result.
    assert digest == sha256(b"".join(sorted(sha256(content).digest() for content in flat.values()))).hexdigest()


def test_a_checkpoint_has_the_subfolders_of_its_runs_export(cli, runs, monkeypatch):
    model = {"schema.json": b'{"trainer": "sharded"}', "model.bin": b"weights", "tokenizer/vocab.txt": b"a"}
    monkeypatch.setattr(Sharded, "export", lambda *_: model)
    monkeypatch.setattr(Sharded, "snapshot", lambda *_: Snapshot(model | {"optimizer/state.bin": b"moments"}))
    cli(*SETTINGS, "run.name=a")
    assert resolve("a@8", Storage(runs.url), "model") == model
