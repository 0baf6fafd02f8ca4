"""A folder that another library saved is a model: it goes out whole, and never claims to score."""

import json
import shutil
from pathlib import Path

import pytest

import framework
from devtools import stored
from devtools.hub_server import Repo
from framework.models.reference import resolve
from framework.storage import Storage
from framework.storage.backends.local import LocalBackend

REGISTRY = ["publishing=registry", "model.name=m", "task.format=json"]
HUB = ["publishing=huggingface", "publishing.repo_id=m"]
CONDITION = "gate.conditions=[{metric:accuracy_delta,operator:ge,threshold:0}]"


def files_of(reference, root):
    """Without the schema that lists them."""
    files = dict(resolve(reference, Storage(root.url), "model"))
    assert sorted(json.loads(files.pop("schema.json"))["model_files"]) == sorted(files)
    return files


def publish(cli, folder, *settings, code=0):
    return cli("task=publish", f"task.model={folder}", *settings, code=code)


def test_versions_promotion_and_rollback_on_s3(cli, saved, s3):
    first, second = saved("first"), saved("second", seed=1)
    for folder, version in (("first", 1), ("second", 2), ("second", 2)):
        done = publish(cli, folder, "storage=s3", *REGISTRY)
        receipt = done.json["published"]["registry"]
        assert (receipt["version"], receipt["is_champion"], receipt["gate"]["scored"]) == (version, True, False)
        assert "not scored" in done.err
    assert stored.everything(Storage().open(receipt["url"])).items() > second.items()
    cli("task=rollback", "storage=s3", "model.name=m")
    assert files_of("models:/m@champion", s3) == first
    cli("task=promote", "storage=s3", "model.name=m", "task.version=2")
    assert files_of("models:/m@champion", s3) == second
    cli("task=status", "storage=s3", "task.verify=true")
    cli("task=report", "storage=s3", "model.name=m")


def test_the_same_contents_under_other_names_are_another_model(cli, saved, runs):
    own = {"schema.json": b'[{"name": "a"}]', "model.safetensors": b"w"}  # so that no listing of ours tells them apart
    first = saved("first", **own, a=b"1", b=b"2")
    second = saved("second", **own, a=b"2", b=b"1")
    for folder in ("first", "second"):
        publish(cli, folder, *REGISTRY)
    assert [dict(resolve(f"models:/m/{n}", Storage(runs.url), "model")) for n in (1, 2)] == [first, second]


@pytest.mark.parametrize("card", [None, b"---\nlicense: mit\n---\r\n# Mine\n"])
def test_the_hub_gets_every_file_and_gives_it_back(cli, saved, hub, runs, card):
    files = saved("first", **{"README.md": card, "unet/shard 2.bin": b"2"})
    publish(cli, "first", *HUB)
    assert hub.files("me/m").items() > files.items()
    if not card:
        generated = hub.files("me/m")["README.md"].decode()
        assert "cannot predict" in generated
        assert "framework.load" not in generated
        assert "pipeline_tag" not in generated

    hub.repos["me/m"].commit("main", {"LICENSE": b"theirs"}, "By hand")
    files = saved("second", seed=1, **{"README.md": card})
    publish(cli, "second", *HUB)
    assert hub.files("me/m").keys() - files.keys() == {"LICENSE", ".gitattributes", "schema.json", "README.md"} - {
        *files
    }
    publish(cli, "hf://me/m", *REGISTRY)
    assert files_of("models:/m/1", runs) == files


def test_a_card_on_the_hub_is_kept(cli, saved, hub):
    saved("first", **{"README.md": b"# Written by hand\n"})
    saved("second", seed=1)
    for folder in ("first", "second"):
        publish(cli, folder, *HUB)
    assert b"# Written by hand" in hub.files("me/m")["README.md"]


def test_a_repo_that_we_never_wrote_is_a_model(cli, saved, hub, runs):
    files = saved("first")
    hub.repos["me/theirs"] = Repo(private=True)
    hub.repos["me/theirs"].commit("main", files, "By hand")
    publish(cli, "hf://me/theirs", *REGISTRY)
    assert files_of("models:/m/1", runs) == files


@pytest.mark.parametrize("reference", ["first", "models:/m@champion"])
def test_it_refuses_to_predict_or_to_meet_conditions(cli, saved, runs, penguins, tmp_path, reference):
    saved("first")
    publish(cli, "first", *REGISTRY)
    before = stored.everything(runs)
    for command in (
        ["task=predict", f"task.model={reference}", f"task.input={penguins}"],
        ["task=evaluate", f"task.models={reference}", f"task.input={penguins}"],
        ["task=publish", f"task.model={reference}", *REGISTRY, CONDITION],
        ["task=publish", f"task.model={reference}", *REGISTRY, CONDITION, f"data.valid={penguins}"],
    ):
        assert "cannot predict here" in cli(*command, code=2).err
    assert "cannot go on from" in cli(f"trainer.base_model={reference}", code=2).err
    assert stored.everything(runs) == before
    with pytest.raises(framework.CannotScoreError):
        framework.load(tmp_path / "first")


def test_a_model_that_scores_is_not_promoted_past_one_that_cannot(cli, saved, few_flights):
    saved("first")
    publish(cli, "first", *REGISTRY)
    gate = cli(*few_flights, "trainer.rounds=2", *REGISTRY).json["published"]["registry"]["gate"]
    assert not gate["promoted"]
    assert "The champion cannot be scored" in gate["reason"]


def test_hidden_files_stay_behind(cli, saved, runs):
    files = saved("first")
    saved("first", **{".env": b"KEY=1", ".git/config": b"url", "unet/.DS_Store": b"x"})
    assert "left out: .env, .git, unet/.DS_Store." in publish(cli, "first", *REGISTRY).err
    assert files_of("models:/m/1", runs) == files


def test_a_model_json_need_not_be_xgboosts(cli, saved, runs):
    files = saved("first", **{"model.json": b'{"modelTopology": {}}'})
    publish(cli, "first", *REGISTRY)
    assert files_of("models:/m/1", runs) == files


def test_linked_files_are_followed_and_linked_folders_refused(cli, saved, runs, tmp_path):
    files = saved("first")
    (tmp_path / "first/unet/config.json").rename(tmp_path / "blob")  # as in the Hub client's cache
    (tmp_path / "first/unet/config.json").symlink_to(tmp_path / "blob")
    publish(cli, "first", *REGISTRY)
    assert files_of("models:/m/1", runs) == files
    (tmp_path / "first/vae").symlink_to(tmp_path / "first/unet")
    assert "would be incomplete" in publish(cli, "first", *REGISTRY, code=2).err


def test_what_is_no_model_is_refused(cli, saved, few_flights, runs, tmp_path):
    cli(*few_flights, "trainer.rounds=2", "run.name=a", *REGISTRY)
    saved("first")
    shutil.copytree(tmp_path / "runs", tmp_path / "backup")
    (tmp_path / "nothing").mkdir()
    before = stored.everything(runs)
    for folder in (
        ".",
        "nothing",
        "runs",
        "backup",
        "runs/models",
        "runs/models/m",
        "runs/a/checkpoints",
        "runs/a/output",
        "runs/a/output/logs",
    ):
        assert "no model found" in publish(cli, folder, *REGISTRY, code=2).err, folder
    assert "name the folder" in publish(cli, "first/model_index.json", *REGISTRY, code=2).err
    assert stored.everything(runs) == before


def test_a_folder_is_never_sent_by_mistake(cli, saved, s3, tmp_path, penguins):
    saved("first")
    stored.local(tmp_path / "project").put("rows.csv", penguins.read_bytes())
    stored.local(tmp_path / "project").put("conf/secret.yaml", b"a: b")
    for name in ("requirements.txt", "Makefile", "train.py"):
        stored.local(tmp_path / "project").put(name, b"x")
    for settings in (["task.model="], ["run.name=first"], ["task.model=project"]):
        assert "no model found" in cli("task=publish", "storage=s3", *settings, *REGISTRY, code=2).err
    assert not s3.files()


def test_a_copy_of_a_published_model_is_taken_as_it_is_now(cli, saved, runs, tmp_path):
    saved("first")
    shutil.copytree(publish(cli, "first", *REGISTRY).json["published"]["registry"]["url"], tmp_path / "copy")
    assert publish(cli, "copy", *REGISTRY).json["published"]["registry"]["version"] == 1
    (tmp_path / "copy/empty").unlink()
    files = saved("copy", **{"tokenizer.json": b"{}", "empty": None})
    assert "as it is now, without empty." in publish(cli, "copy", *REGISTRY).err
    assert files_of("models:/m/2", runs) == files


def test_a_list_of_ones_own_chooses_the_files(cli, saved, runs):
    saved("first", **{"schema.json": b'{"trainer": null, "model_files": ["unet/config.json"]}'})
    publish(cli, "first", *REGISTRY)
    assert list(files_of("models:/m/1", runs)) == ["unet/config.json"]


def test_a_folder_of_data_does_not_hide_the_run_of_its_name(cli, saved, few_flights, runs):
    cli(*few_flights, "trainer.rounds=2", "run.name=a")
    saved("a")
    publish(cli, "a", *REGISTRY)
    assert sorted(resolve("models:/m/1", Storage(runs.url), "model")) == ["model.ubj", "schema.json"]


def test_a_file_that_changes_during_the_upload_makes_no_version(cli, saved, runs, tmp_path, monkeypatch):
    saved("first")
    put = LocalBackend.put

    def put_and_save_again(backend, path, content):
        put(backend, path, content)
        if path.endswith("model_index.json"):
            (tmp_path / "first/model_index.json").write_text("{}")

    monkeypatch.setattr(LocalBackend, "put", put_and_save_again)
    assert "changed while it was being read" in publish(cli, "first", *REGISTRY, code=2).err
    assert not runs.files("models/m/versions")


def test_damage_in_a_subfolder_is_found(cli, saved, tmp_path):
    saved("first")
    url = publish(cli, "first", *REGISTRY).json["published"]["registry"]["url"]
    Path(url, "unet/config.json").write_text("{}")
    assert "unet/config.json does not match its hash" in cli("task=status", "task.verify=true", code=1).err
    cli("task=promote", "model.name=m", "task.version=1", code=1)
    publish(cli, "first", *REGISTRY, code=1)


def test_a_schema_cannot_list_files_outside_its_folder(cli, saved, tmp_path):
    (tmp_path / "private").write_text("x")
    saved("first", **{"schema.json": b'{"trainer": null, "model_files": ["../private"]}'})
    assert "leads outside its folder" in publish(cli, "first", *REGISTRY, code=1).err


def test_no_file_is_read_whole(cli, saved, s3, hub, monkeypatch):
    saved("first")
    read = framework.ModelFiles.__getitem__

    def read_only_small_files(files, name):
        assert not name.endswith(".safetensors")
        return read(files, name)

    monkeypatch.setattr(framework.ModelFiles, "__getitem__", read_only_small_files)
    publish(cli, "first", "storage=s3", *REGISTRY)
    publish(cli, "models:/m/1", "storage=s3", *HUB)
    assert "unet/diffusion_pytorch_model.safetensors" in hub.files("me/m")


def test_format_1_stays_readable(cli, runs, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "data/format-1-folder", tmp_path, dirs_exist_ok=True)
    assert files_of("models:/m@champion", runs) == stored.everything(stored.local(tmp_path / "saved"))
    assert publish(cli, "saved", *REGISTRY).json["published"]["registry"]["version"] == 1


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("model.safetensors", "model.safetensors.index.json"),
        ("unet/weights.safetensors.index.json", "unet/weights.safetensors"),
        ("model.safetensors", "pytorch_model.bin"),
        ("adapter_config.json", "model.safetensors"),
    ],
)
def test_weights_that_would_be_loaded_instead_are_refused(cli, saved, hub, theirs, ours):
    hub.repos["me/m"] = Repo(private=True)
    hub.repos["me/m"].commit("main", {theirs: b"{}"}, "By hand")
    saved("first", **{ours: b"new"})
    assert f"holds a {theirs} that no known export wrote" in publish(cli, "first", *HUB, code=2).err
    assert ours not in hub.files("me/m")


def test_a_folder_with_its_own_schema_and_card_leaves_nothing_stale(cli, saved, hub, runs):
    own = {"schema.json": b"{}", "README.md": b"# Mine"}
    saved("first", **own, **{"old.bin": b"1"})
    files = saved("second", **own)
    for folder in ("first", "second"):
        publish(cli, folder, *HUB)
    assert dict(resolve("hf://me/m", Storage(runs.url), "model")) == files


@pytest.mark.parametrize("own", [{}, {"schema.json": b"{}"}])
def test_delivery_follows_the_champion(cli, saved, tmp_path, own):
    first = saved("first", **own, **{"unet/old.bin": b"1"})
    second = saved("second", seed=1, **own)
    served = stored.local(tmp_path / "served")
    served.put("unet/notes.txt", b"theirs")
    served.put("model_index.json", b"theirs too")
    settings = ["publishing=[registry,folder]", "publishing.destination=served", "model.name=m"]

    def check(files):
        found = {name: content for name, content in stored.everything(served).items() if not name.startswith(".")}
        assert found == {"schema.json": found["schema.json"], "unet/notes.txt": b"theirs", **files}

    for folder, files in (("first", first), ("second", second)):
        publish(cli, folder, *settings)
        check(files)
    cli("task=rollback", *settings)
    check(first)
    assert list(stored.everything(served / ".replaced").values()) == [b"theirs too"]
    assert "already lies in" in publish(cli, "served", *settings, code=2).err


def test_delivery_refuses_weights_that_would_be_loaded_instead(cli, saved, tmp_path):
    saved("first", **{"model.safetensors.index.json": b"{}"})
    stored.local(tmp_path / "served").put("model.safetensors", b"theirs")
    done = publish(cli, "first", "publishing=folder", "publishing.destination=served", code=2)
    assert "would be loaded in place" in done.err
    assert stored.everything(stored.local(tmp_path / "served")) == {"model.safetensors": b"theirs"}


def test_the_deliver_hook_says_that_it_needs_a_run(cli, saved):
    saved("first")
    done = publish(cli, "first", *REGISTRY, "+hooks.deliver.type=deliver", "+hooks.deliver.destination=served")
    assert "add publishing=folder" in done.err


def test_a_delivery_that_failed_half_way_leaves_nothing_stale(cli, saved, tmp_path, monkeypatch):
    saved("first", **{"added_tokens.json": b"{}"})
    files = saved("second", seed=1)
    settings = ["publishing=folder", "publishing.destination=served"]
    publish(cli, "first", *settings)
    put = LocalBackend.put

    def fail_on_weights(backend, path, content):
        if path.endswith(".safetensors"):
            raise framework.StorageError("planted")
        put(backend, path, content)

    with monkeypatch.context() as broken:
        broken.setattr(LocalBackend, "put", fail_on_weights)
        publish(cli, "second", *settings, code=3)
    publish(cli, "second", *settings)
    assert stored.everything(stored.local(tmp_path / "served")).keys() == {*files, "schema.json"}


def test_a_delivered_xgboost_file_replaces_one_of_another_format(cli, tmp_path):
    import xgboost

    settings = ["publishing=folder", "publishing.destination=served"]
    for name, label in (("one.ubj", 1), ("two.json", 100)):
        xgboost.train({}, xgboost.DMatrix([[0.0]], [label], feature_names=["x"]), 1).save_model(tmp_path / name)
        publish(cli, name, *settings)
        assert framework.load(tmp_path / "served").predict({"x": [0.0]})["prediction"].to_pylist() == [label]

    shutil.copy(tmp_path / "one.ubj", tmp_path / "served/model.ubj")
    assert "would be loaded in place" in publish(cli, "two.json", *settings, code=2).err
