"""The card of each PyTorch export names its library, task and base, and its example runs as it stands."""

import ast
import re
import shutil
from contextlib import chdir

import pytest

from devtools import stored
from devtools.command import wait_for
from devtools.hub_server import Repo
from framework import HOOKS, Hook, Release
from framework.models.versions.registered_model import RegisteredModel
from framework.publishing.card import make_card

HUB = {"publishing": "huggingface", "publishing.repo_id": "m", "publishing.tag": "v1"}
ON_HUB = [f"{key}={value}" for key, value in HUB.items()]
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "an", "example", "good", "bad", "fair"]
SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}


@pytest.fixture
def base(hub, tmp_path):
    """Makes a tiny pretrained model of a kind, as the folder `base` and as `them/base` on the Hub."""
    import transformers as t

    def base(kind):
        processor = t.BertTokenizer(vocab={word: number for number, word in enumerate(WORDS)}, model_max_length=32)
        if kind == "vit":
            model = t.ViTForImageClassification(t.ViTConfig(image_size=8, patch_size=4, **SMALL))
            processor = t.ViTImageProcessorPil(size={"height": 8, "width": 8})
        elif kind == "gpt2":
            sizes = {"n_embd": 8, "n_layer": 1, "n_head": 2, "n_positions": 32, "bos_token_id": 2, "eos_token_id": 3}
            model = t.GPT2LMHeadModel(t.GPT2Config(vocab_size=len(WORDS), **sizes))
            processor.eos_token = "[SEP]"
        else:
            model = t.BertModel(t.BertConfig(vocab_size=len(WORDS), max_position_embeddings=32, **SMALL))
        for part in (model, processor):
            part.save_pretrained(tmp_path / "base")
        hub.repos["them/base"] = Repo(private=False)
        hub.repos["them/base"].commit("main", stored.everything(stored.local(tmp_path / "base")), "Upload")

    return base


@pytest.fixture
def examples(cli, hub, runs, tmp_path):
    """Checks the metadata of the run `a` on the Hub and in the registry, and yields what each example has defined."""
    from huggingface_hub import ModelCard

    def examples(library, task, base_model, given=dict):
        cli("task=publish", "task.model=runs/a", "publishing=registry", "model.name=m")
        version = runs / "models/m" / RegisteredModel(runs, "m").version(1)["folder"]
        shutil.copytree(version.path, tmp_path / "model")
        on_hub = hub.files("me/m")["README.md"].decode()
        hub.repos["me/m"].commit("main", dict.fromkeys(hub.files("me/m"), b"later"), "Only the tag has the model")
        for card in (on_hub, version.get("README.md").decode()):
            data = ModelCard(card).data
            assert (data.library_name, data.pipeline_tag, data.base_model) == (library, task, base_model)
            assert str(tmp_path) not in card
            defined = given()
            with chdir(tmp_path):
                exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], defined)
            yield defined

    return examples


@pytest.fixture
def ddpm(digits):
    unet = ["trainer.unet.block_out_channels=[4]", "trainer.unet.norm_num_groups=2", "trainer.unet.add_attention=false"]
    short = ["trainer.epochs=2", "trainer.scheduler.num_train_timesteps=5"]
    return ["trainer=diffusers", f"data.train={digits}/*/*0.png", *unet, *short]


def test_a_diffusion_pipeline(cli, ddpm, examples, tmp_path):
    from PIL import Image

    cli(*ddpm, "run.name=a", *ON_HUB)
    for _ in examples("diffusers", "unconditional-image-generation", None):
        assert Image.open(tmp_path / "sample.png").size == (8, 8)
        (tmp_path / "sample.png").unlink()


@HOOKS.register_module("until_pushed")
class UntilPushed(Hook):
    """Holds training back in its second epoch until `until` holds."""

    until = None

    def after_step(self, run):
        wait_for(lambda: not run.is_storing and (run.step != 7 or UntilPushed.until()))


def test_a_pipeline_is_published_during_training_without_changing_it(cli, ddpm, hub, runs, monkeypatch):
    from diffusers import DDPMPipeline

    monkeypatch.setattr(UntilPushed, "until", lambda: hub.repos["me/m"].messages)
    live = ["publishing.strategy=every_save", "hooks.checkpoint.every_n_steps=1", "hooks.slow.type=until_pushed"]
    cli(*ddpm, "run.name=a", *ON_HUB, *live)
    cli(*ddpm, "run.name=plain")
    assert stored.outcome(runs / "a") == stored.outcome(runs / "plain")
    _, early, last = hub.repos["me/m"].commits
    assert b"still under way" in hub.repos["me/m"].commits[early]["README.md"]
    sources = [("me/m", early), ("me/m", last), ((runs / "a/model").path, None)]
    weights = [DDPMPipeline.from_pretrained(name, revision=at).unet.conv_out.weight.tolist() for name, at in sources]
    assert weights[0] != weights[1] == weights[2]


@pytest.mark.parametrize(
    ("kind", "label", "task", "phrase"),
    [
        ("bert", "mood", "text-classification", "text classification that predicts mood"),
        ("bert", "price", "text-classification", "text regression that predicts price"),
        ("vit", None, "image-classification", "image classification"),
        ("gpt2", None, "text-generation", "text generation"),
    ],
    ids=["classes", "regression", "images", "language"],
)
def test_a_model_from_yaml(cli, base, examples, hub, digits, tmp_path, capsys, kind, label, task, phrase):
    import framework

    base(kind)
    rows = [f"an example {WORDS[7 + n % 3]},{WORDS[7 + n % 3]},{1000.5 + n}" for n in range(30)]
    (tmp_path / "texts.csv").write_text("\n".join(["review,mood,price", *rows]))
    (tmp_path / "rows.csv").write_text("review\nAn example")
    shutil.copy(next(digits.glob("0/*.png")), tmp_path / "image.png")
    data = [f"data.train={digits}/*/*0.png"] if kind == "vit" else ["data.train=texts.csv", "data.text=review"]
    data += [f"data.label={label}"] if label else []
    cli("trainer=transformers", "trainer.model=them/base", "trainer.epochs=1", *data, "run.name=a", *ON_HUB)
    card = hub.files("me/m")["README.md"].decode()
    assert f"A model for {phrase}" in card
    assert ("framework.load('hf://me/m@v1')" in card) == (kind != "gpt2")

    for defined in examples("transformers", task, "them/base"):
        if kind == "gpt2":
            assert "'generated_text': 'An example" in capsys.readouterr().out
            continue
        [answer, *_] = defined["model"](str(tmp_path / "image.png") if kind == "vit" else "An example")
        ours = framework.load(tmp_path / "runs/a").predict(tmp_path / ("image.png" if kind == "vit" else "rows.csv"))
        predicted = ours["prediction"][0].as_py()
        assert answer["score"] == pytest.approx(predicted) if label == "price" else answer["label"] == predicted


def train_own(model, tmp_path, labels, tokenizer=None):
    import transformers

    from framework.embedded.transformers import train

    rows = [{"input_ids": [2, 5, 6, 3], "labels": labels}] * 4
    args = transformers.TrainingArguments(tmp_path / "out", num_train_epochs=2, learning_rate=0.1, report_to=[])
    trainer = transformers.Trainer(model, args, train_dataset=rows, processing_class=tokenizer)
    with chdir(tmp_path):
        train(trainer, storage_url="runs", run_name="a", settings=HUB)


@pytest.mark.parametrize(
    ("kind", "lora", "name", "has_tokenizer"),
    [
        ("bert", {"task_type": "SEQ_CLS"}, "them/base", True),
        ("bert", {"modules_to_save": ["classifier"]}, "base", False),
        ("gpt2", {"task_type": "CAUSAL_LM", "fan_in_fan_out": True}, "them/base", True),
        ("bert", None, "them/base", False),
    ],
    ids=["adapter", "adapter of a folder", "adapter for language", "no tokenizer"],
)
def test_a_model_of_a_programs_own_trainer(base, examples, tmp_path, kind, lora, name, has_tokenizer):
    import peft
    import torch
    import transformers as t

    base(kind)
    with chdir(tmp_path):
        is_gpt = kind == "gpt2"
        auto = t.AutoModelForCausalLM if is_gpt else t.AutoModelForSequenceClassification
        model = auto.from_pretrained(name, num_labels=3)
        tokenizer = t.AutoTokenizer.from_pretrained(name) if has_tokenizer else None
    model = peft.get_peft_model(model, peft.LoraConfig(r=2, **lora)) if lora else model
    train_own(model, tmp_path, [2, 5, 6, 3] if is_gpt else 2, tokenizer)

    tokens = torch.tensor([[2, 5, 7, 3]])
    task = "text-generation" if is_gpt else "text-classification"
    for defined in examples("peft" if lora else "transformers", task, None if name == "base" else name):
        assert torch.allclose(defined["model"](input_ids=tokens).logits, model.eval()(input_ids=tokens).logits)


def test_plain_weights_of_a_loop(examples, tmp_path):
    import torch

    from framework.embedded.torch import durable

    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with chdir(tmp_path), durable("runs", "a", {"model": model, "optimizer": optimizer}, settings=HUB) as run:
        for batch in run.batches(torch.utils.data.DataLoader(torch.eye(2))):
            model(batch).sum().backward()
            optimizer.step()
    for defined in examples("pytorch", None, None, lambda: {"model": torch.nn.Linear(2, 1)}):
        assert torch.equal(defined["model"].weight, model.weight)


def test_plain_weights_of_lightning(examples, tmp_path):
    import lightning
    import torch

    from framework.embedded.lightning import fit

    class Line(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def training_step(self, batch):
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    model = Line()
    with chdir(tmp_path):
        trainer = lightning.Trainer(max_epochs=1, logger=False, enable_checkpointing=False)
        fit(trainer, model, torch.utils.data.DataLoader(torch.eye(2)), storage_url="runs", run_name="a", settings=HUB)
    for defined in examples("pytorch", None, None, lambda: {"model": Line()}):
        assert torch.equal(defined["model"].layer.weight, model.layer.weight)


def card_of(files, existing="", **facts):
    return make_card(Release("m", files, facts=facts), "m", "hf://me/m", None, None, existing)


def test_an_earlier_models_base_goes_and_a_persons_stays():
    fine_tuned = {"schema.json": b'{"trainer": "transformers", "base_model": "them/base"}'}
    first = card_of(fine_tuned | {"config.json": b'{"architectures": ["BertModel"]}'})
    plain = {"schema.json": b'{"trainer": "torch"}', "model.safetensors": b""}
    assert "base_model: them/base" in first
    assert "them/base" not in card_of(plain, first)
    assert "base_model: by/hand" in card_of(plain, first.replace("base_model: them/base", "base_model: by/hand"))


def test_text_from_a_models_files_does_not_become_code():
    config = b'{"auto_mapping": {"base_model_class": "X; boom()"}, "revision": "\')\\n```\\nboom()"}'
    card = card_of({"schema.json": b'{"trainer": "transformers"}', "adapter_config.json": config}, base_model="a/b")
    tree = ast.parse(re.search(r"^```python\n(.*?)^```", card, re.DOTALL | re.MULTILINE)[1])
    assert "boom" not in {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def test_no_network_is_loaded_beside_a_training(monkeypatch):
    monkeypatch.setattr("framework.publishing.card.load_files", lambda files: pytest.fail("it draws new weights"))
    assert "still under way" in card_of({"schema.json": b'{"trainer": "mmcv"}'}, input="images", is_interim=True)
