"""Where the pretrained model comes from, how it is pinned, and what is refused before anything is stored."""

import json
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from devtools.hub_server import Repo
from devtools.saboteur import sabotage

SHORT = ["trainer.args.max_steps=4", "hooks.checkpoint.every_n_steps=1"]


def weights_of(run):
    return (run / "model/model.safetensors").read_bytes()


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_weights(folder, change):
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors", {"format": "pt"})


def halved(weights):
    return {name: tensor / 2 for name, tensor in weights.items()}


@pytest.fixture
def copy(bert, tmp_path):
    return shutil.copytree(bert, tmp_path / "copy")


@pytest.fixture
def push(hub, copy, tmp_path, monkeypatch):
    """Commits the copy's files to `org/tiny` on the Hub's stand-in, and returns the commit."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    hub.repos["org/tiny"] = Repo(private=False)
    unread = {"pytorch_model.bin": b"a pickle", "modeling.py": b"code", "onnx/config.json": b"{}"}
    files = lambda: {path.name: path.read_bytes() for path in copy.iterdir()} | unread  # noqa: E731
    return lambda: hub.repos["org/tiny"].commit("main", files(), "Update")


def test_a_hub_model_goes_back_to_the_hub(cli, on_texts, hub, push, tmp_path):
    commit = push()
    cli(*on_texts, *SHORT, "trainer.model=org/tiny", "publishing=huggingface", "run.name=a")
    assert json.loads((tmp_path / "runs/a/identity.json").read_text())["identity"]["trainer.revision"] == commit
    assert not [call for call in hub.calls if call.path.endswith((".bin", ".py", "onnx/config.json"))]
    assert "base_model: org/tiny" in hub.files("me/a")["README.md"].decode()
    assert not [name for name, content in hub.files("me/a").items() if str(tmp_path).encode() in content]
    published = transformers.AutoModelForSequenceClassification.from_pretrained("me/a")
    assert torch.equal(
        published.classifier.weight, load_file(tmp_path / "runs/a/model/model.safetensors")["classifier.weight"]
    )
    assert transformers.AutoTokenizer.from_pretrained("me/a").tokenize("good film") == ["good", "film"]


def test_a_named_run_is_refused_after_main_has_moved(cli, on_texts, push, copy, tmp_path):
    settings = [*on_texts, *SHORT, "trainer.model=org/tiny"]
    first = push()
    cli(*settings, "run.name=unbroken")
    cli(*settings, "run.name=a", *sabotage("raise", 3), code=1)
    edit_weights(copy, halved)
    second = push()
    assert f'trainer.revision: was "{first}", now "{second}"' in cli(*settings, "run.name=a", code=2).err
    assert "Resuming" in cli(*settings, "run.name=a", f"trainer.revision={first}").err
    assert weights_of(tmp_path / "runs/a") == weights_of(tmp_path / "runs/unbroken")


def test_a_run_without_a_name_keeps_its_commit(cli, on_texts, push, copy, tmp_path):
    settings = [*on_texts, *SHORT, "trainer.model=org/tiny"]
    first = push()
    cli(*settings, *sabotage("raise", 3), code=1)
    edit_weights(copy, halved)
    second = push()
    shutil.rmtree(tmp_path / "cache")
    done = cli(*settings)
    assert "Resuming" in done.err and f"org/tiny at {first}" in done.err
    assert f"org/tiny at {second}" in cli(*settings, "trainer.revision=main").err
    assert "already finished" in cli(*settings).err


def test_offline_the_cache_serves(cli, on_texts, hub, push, monkeypatch):
    settings = [*on_texts, *SHORT, "trainer.model=org/tiny"]
    push()
    cli(*settings)
    hub.calls.clear()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert "already finished" in cli(*settings).err
    assert "the cache does not have org/other" in cli(*settings, "trainer.model=org/other", code=2).err
    assert not hub.calls


@pytest.mark.parametrize("wrong", ["trainer.model=org/tinny", "trainer.revision=v9"])
def test_what_the_hub_lacks_is_named(cli, on_texts, push, wrong):
    push()
    done = cli(*on_texts, "trainer.model=org/tiny", wrong, code=2)
    assert f"{wrong.partition('=')[2]} is neither a folder nor on the Hub" in done.err


def test_a_folder_is_pinned_by_its_content_wherever_it_lies(cli, on_texts, copy, s3):
    for path in copy.iterdir():
        s3.put(path.name, path)
    cli(*on_texts, *SHORT, f"trainer.model={s3.url}", "run.name=a")
    assert "already finished" in cli(*on_texts, *SHORT, "trainer.model=copy", "run.name=a").err
    edit_weights(copy, halved)
    assert "trainer.model: was" in cli(*on_texts, *SHORT, "trainer.model=copy", "run.name=a", code=2).err


def as_pickle(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def with_own_code(folder):
    (folder / "own.py").write_text("open('ran', 'w')")
    edit_config(folder, model_type="own", auto_map={"AutoConfig": "own.Config"})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (as_pickle, "has no model.safetensors"),
        (with_own_code, "it brings its own code, which is never run"),
        (lambda folder: [path.unlink() for path in folder.glob("tokenizer*")], "has no tokenizer"),
        (lambda folder: (folder / "config.json").unlink(), "has no config.json"),
        (lambda folder: (folder / "adapter_config.json").write_text("{}"), "is an adapter"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut"), "Cannot load trainer.model="),
        (lambda folder: edit_config(folder, num_hidden_layers=2), "lacks 16 weights"),
        (lambda folder: edit_config(folder, intermediate_size=8), "lacks 3 weights"),
    ],
)
def test_a_model_that_is_unsafe_or_not_whole_is_refused(cli, on_texts, copy, tmp_path, damage, message):
    damage(copy)
    assert message in cli(*on_texts, "trainer.model=copy", code=2).err
    assert not (tmp_path / "runs").exists() and not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ("trainer.model=null", "trainer.model is required"),
        ("trainer.model=./absent", "there is no folder with files"),
        ("trainer.revision=main", "trainer.model is a folder"),
        ("data.label=null", "reads in both directions. Add data.label"),
        ("data.text=null", "add data.text=<column>"),
        ("trainer.args.learnig_rate=1", "no such setting. Did you mean 'learning_rate'?"),
        ("trainer.args.batch_size=1", "Did you mean 'per_device_train_batch_size'?"),
        ("trainer.args.learning_rate=fast", "trainer.args.learning_rate is 'fast', but it should be"),
        ("trainer.args.per_device_train_batch_size=0", "should be at least 1"),
        ("trainer.args.lr_scheduler_type=bent", "bent"),
        ("trainer.args.lr_scheduler_type=cosine_with_min_lr", "min_lr"),
        ("trainer.args.optim=adamw_bnb_8bit", "bitsandbytes"),
        ("trainer.args.num_train_epochs=2", "is decided by the framework. Set trainer.epochs"),
        ("trainer.args.save_steps=2", "Set hooks.checkpoint.every_n_steps"),
        ("trainer.args.eval_steps=2 data.valid_fraction=0", "there are no rows for it"),
        ("trainer.args.label_smoothing_factor=0.1 data.label=price", "this is a regression"),
        ("trainer.lora.alpha=2", "Did you mean 'lora_alpha'?"),
        ("trainer.lora.r=0", "trainer.lora: "),
        ("trainer.lora.target_modules=[query,valeu]", "the model has no 'valeu'. Its linear layers are"),
        ("trainer.max_length=25", "takes from 4 to 24 tokens"),
        ("trainer.augment=[flip]", "is for images"),
        ("monitor.metric=valid/rmse", "this run reports only"),
    ],
)
def test_a_wrong_setting_is_refused(cli, on_texts, tmp_path, wrong, message):
    assert message in cli(*on_texts, *wrong.split(), code=2).err
    assert not (tmp_path / "runs").exists()


def test_wrong_images_and_the_wrong_kind_of_model_are_refused(cli, on_images, on_texts, bert, vit, digits, tmp_path):
    assert "no AutoModelForImageClassification" in cli(*on_images, f"trainer.model={bert}", code=2).err
    assert "no AutoModelForSequenceClassification" in cli(*on_texts, f"trainer.model={vit}", code=2).err
    for name in "01":
        shutil.copytree(digits / name, tmp_path / "images" / name)
    (tmp_path / "images/1/cut.png").write_bytes(next((digits / "1").iterdir()).read_bytes()[:60])
    assert "1/cut.png is not a readable image" in cli(*on_images, "data.train=images", code=2).err
    assert not (tmp_path / "runs").exists()


def test_another_trainers_model_is_no_base(cli, on_texts, few_flights):
    cli(*few_flights, "trainer.rounds=1", "run.name=trees")
    assert "is a model of trainer=xgboost" in cli(*on_texts, "trainer.base_model=trees", code=2).err


def test_checking_the_settings_imports_no_library(command, on_texts):
    done = command(*on_texts, "trainer.args.output_dir=out", code=2, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "framework.trainers.transformers.settings" in done.imported
    assert not done.imported & {"torch", "transformers", "peft"}


def test_a_missing_extra_names_its_install_command(cli, on_texts, monkeypatch):
    monkeypatch.setattr("framework.core.errors.find_spec", lambda name: name != "peft")
    assert "pip install 'durable-training[transformers]'" in cli(*on_texts, code=2).err
