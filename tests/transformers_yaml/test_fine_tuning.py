"""What `trainer=transformers` makes of texts and images, and what the other tasks do with its models."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file

import framework
from devtools.serving import Client


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def plain_logits(folder, texts):
    """What Transformers alone makes of each text."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    with torch.no_grad():
        return torch.cat([model(**tokenizer(text, return_tensors="pt")).logits for text in texts])


@pytest.fixture(scope="module")
def trained(cli_in, tmp_path_factory, on_texts):
    """A classifier's run folder, and the command's output."""
    folder = tmp_path_factory.mktemp("trained")
    return folder / "runs/moods", cli_in(folder, *on_texts, "trainer.epochs=8", "run.name=moods")


def test_a_classifier_learns_and_plain_transformers_agrees(cli, trained, reviews, tmp_path):
    run, done = trained
    assert done.json["metrics"]["valid/accuracy"] == 1
    cli("task=predict", f"task.model={run}", f"task.input={reviews}", "task.keep=[id]")
    predicted, rows = pd.read_csv(tmp_path / "predictions.csv"), pd.read_csv(reviews)
    assert list(predicted) == ["id", "prediction", "probability_happy", "probability_sad"]
    assert list(predicted["prediction"]) == list(rows["mood"])
    expected = plain_logits(run / "model", rows["review"]).softmax(1)
    np.testing.assert_allclose(predicted.iloc[:, 2:], expected, atol=1e-5)
    assert transformers.pipeline("text-classification", str(run / "model"))("a dull film")[0]["label"] == "sad"


def test_training_reports_what_evaluate_computes(cli, on_texts, reviews_at, tmp_path):
    reviews_at(tmp_path / "valid.csv", 37, seed=1)
    reported = cli(*on_texts, "trainer.epochs=1", "data.valid=valid.csv", "run.name=a").json["metrics"]
    [found] = cli("task=evaluate", "task.models=[a]", "task.input=valid.csv", "task.format=json").json["models"]
    for name in ("accuracy", "f1", "auc", "logloss"):
        assert reported[f"valid/{name}"] == pytest.approx(found["metrics"][name], abs=1e-5)


def test_the_model_depends_on_no_path_and_holds_none(cli, on_texts, trained, bert, reviews, tmp_path):
    shutil.copytree(bert, tmp_path / "elsewhere")
    (tmp_path / "elsewhere/README.md").write_text("Not part of the model.")
    pd.read_csv(reviews).to_parquet(tmp_path / "rows.parquet")
    torch.manual_seed(123)
    cli(*on_texts, "trainer.epochs=8", "trainer.model=elsewhere", "data.train=rows.parquet", "run.name=a")
    files = files_of(tmp_path / "runs/a/model")
    assert files == files_of(trained[0] / "model")
    assert (tmp_path / "runs/a/identity.json").read_bytes() == (trained[0] / "identity.json").read_bytes()
    assert not [name for name, content in files.items() if str(tmp_path.parent).encode() in content]


def test_long_and_empty_texts_are_counted(cli, on_texts, trained, reviews, tmp_path):
    lengths = pd.read_csv(reviews)["review"].str.split().str.len() + 2
    done = cli(*on_texts, "trainer.max_length=9", "trainer.args.max_steps=1")
    assert f"{(lengths > 9).sum()} of 160 texts have over 9 tokens, and are truncated" in done.err
    (tmp_path / "new.csv").write_text(f"id,body\n1,{'the ' * 22}\n2,{'the ' * 23}\n3,\n4,NA\n")
    done = cli("task=predict", f"task.model={trained[0]}", "task.input=new.csv", "data.text=body")
    assert "1 texts were truncated to 24 tokens" in done.err and "1 rows have no text" in done.err
    assert len(pd.read_csv(tmp_path / "predictions.csv").dropna()) == 4


def test_python_callers_predict_from_lists_and_frames(trained):
    model = framework.load(trained[0])
    assert model.predict({"Review": ["a great film", "it is dull"]})["prediction"].to_pylist() == ["happy", "sad"]
    assert len(model.predict(pd.DataFrame({"review": []}))) == 0
    with pytest.raises(framework.ConfigError, match="no column 'review'"):
        model.predict({"a": ["good"], "b": [1]})


def test_a_regressor_predicts_in_the_labels_own_unit(cli, on_texts, reviews, tmp_path):
    done = cli(*on_texts, "data.label=price", "trainer.epochs=8", "run.name=a")
    assert done.json["metrics"]["valid/r2"] > 0.8
    rows = pd.read_csv(reviews)[:10]
    predicted = framework.load(tmp_path / "runs/a").predict(rows)["prediction"].to_numpy()
    np.testing.assert_allclose(predicted, plain_logits(tmp_path / "runs/a/model", rows["review"])[:, 0], rtol=1e-5)


def test_a_regressor_learns_alike_in_any_unit(cli, on_texts, reviews, tmp_path):
    rows = pd.read_csv(reviews)
    rows.assign(tiny=rows["price"] * 1e-7).to_csv(tmp_path / "rows.csv", index=False)
    settings = [*on_texts, "data.train=rows.csv", "trainer.lora.r=4", "trainer.args.max_grad_norm=0"]
    large, small = (cli(*settings, f"data.label={label}").json["metrics"] for label in ("price", "tiny"))
    assert small["valid/rmse"] == pytest.approx(large["valid/rmse"] * 1e-7, rel=0.01)


def test_lora_changes_only_its_layers_and_is_merged(cli, on_texts, bert, tmp_path):
    every_step = ["retention=all", "hooks.checkpoint.every_n_steps=4"]
    done = cli(*on_texts, "trainer.lora.r=2", "run.name=a", *every_step)
    before, after = (load_file(folder / "model.safetensors") for folder in (bert, tmp_path / "runs/a/model"))
    changed = {key.split(".")[-2] for key in before.keys() & after.keys() if not torch.equal(before[key], after[key])}
    assert changed == {"query", "value"}
    assert not [key for key in after if "lora" in key]
    texts = {"review": ["a good film", "so poor"]}
    last = framework.load(f"{tmp_path}/runs/a@{done.json['step']}")
    assert last.predict(texts) == framework.load(tmp_path / "runs/a").predict(texts)


def test_a_decoder_classifies_a_text_alike_in_any_batch(cli, on_texts, gpt2, tmp_path):
    cli(*on_texts, f"trainer.model={gpt2}", "trainer.lora.r=2", "trainer.epochs=1", "run.name=a")
    texts = ["good", "the film was a very very dull story", ""]
    together = framework.load(tmp_path / "runs/a").predict({"review": texts})["probability_sad"].to_numpy()
    np.testing.assert_allclose(together[:2], plain_logits(tmp_path / "runs/a/model", texts[:2]).softmax(1)[:, 1], 1e-4)
    assert 0 < together[2] < 1


def test_text_alone_makes_a_language_model(cli, on_texts, gpt2, reviews, tmp_path):
    (tmp_path / "corpus.txt").write_text("the film was very good and the cast is so lovely\n" * 60)
    settings = ["trainer=transformers", "data.train=corpus.txt", "data.format=lines", "trainer.max_length=8"]
    fast = ["trainer.args.learning_rate=0.02", "trainer.epochs=5", "publishing=registry", "task.format=json"]
    done = cli(*settings, *fast, f"trainer.model={gpt2}", "run.name=a")
    assert "60 of 60 texts have over 8 tokens, and are learnt in pieces" in done.err
    assert done.json["published"]["registry"]["promoted"]
    writes = transformers.pipeline("text-generation", str(tmp_path / "runs/a/model"))
    greedily = {"do_sample": False, "return_full_text": False}
    assert writes("the film", max_new_tokens=3, **greedily)[0]["generated_text"].strip() == "was very good"
    assert writes("cast is", max_new_tokens=9, **greedily)[0]["generated_text"].strip() == "so lovely"  # and it ends
    with pytest.raises(framework.CannotScoreError, match="it is a language model"):
        framework.load(tmp_path / "runs/a")
    # It can be the start of a classifier.
    cli(*on_texts, "trainer.base_model=a", "trainer.args.max_steps=1", "run.name=b")
    assert list(framework.load(tmp_path / "runs/b").classes) == ["happy", "sad"]


def test_a_base_model_keeps_its_head_and_its_columns(cli, trained, reviews, tmp_path):
    going_on = ["trainer=transformers", f"trainer.base_model={trained[0]}", "trainer.args.learning_rate=0"]
    cli(*going_on, f"data.train={reviews}", "trainer.args.max_steps=1", "run.name=a")
    for name in ("model.safetensors", "schema.json"):
        assert (tmp_path / "runs/a/model" / name).read_bytes() == (trained[0] / "model" / name).read_bytes()
    (tmp_path / "more.csv").write_text("review,mood\n" + "good,happy\nfine,calm\n" * 10)
    assert "the class 'calm', which the model does not know" in cli(*going_on, "data.train=more.csv", code=2).err


def test_a_pretrained_head_of_the_same_width_is_not_kept(cli, on_texts, trained, tmp_path):
    still = ["trainer.args.learning_rate=0", "trainer.args.max_steps=1"]
    cli(*on_texts, f"trainer.model={trained[0]}/model", *still, "run.name=a")
    before, after = (load_file(run / "model/model.safetensors") for run in (trained[0], tmp_path / "runs/a"))
    assert {key for key in before if not torch.equal(before[key], after[key])} == {
        "classifier.weight",
        "classifier.bias",
    }


@pytest.mark.parametrize("more", [[], ["trainer.lora.r=4", "trainer.augment=[crop]"]], ids=["whole", "lora"])
def test_a_folder_of_images_gets_a_new_head(cli, on_images, digits, tmp_path, more):
    assert cli(*on_images, *more, "trainer.epochs=6", "run.name=a").json["metrics"]["valid/accuracy"] > 0.8
    cli("task=predict", "task.model=a", f"task.input={digits}/[01]*/*7.png")
    predicted = pd.read_csv(tmp_path / "predictions.csv")
    assert list(predicted) == ["path", "prediction", "probability_0", "probability_1"]
    classify = transformers.pipeline("image-classification", str(tmp_path / "runs/a/model"))
    scores = {each["label"]: each["score"] for each in classify(Image.open(digits / predicted["path"][0]))}
    assert scores["1"] == pytest.approx(predicted["probability_1"][0], abs=1e-5)


def test_sixteen_bits_and_a_turned_photo_are_read_as_they_look(tmp_path):
    from framework.trainers.transformers.pixels import decoded

    grey = np.arange(6, dtype=np.uint8).reshape(2, 3) * 40
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    turned = Image.Exif()
    turned[0x0112] = 3  # upside down
    Image.fromarray(grey[::-1, ::-1]).save(tmp_path / "turned.png", exif=turned)
    for path in tmp_path.iterdir():
        assert np.asarray(decoded(path.read_bytes(), path))[..., 0].tolist() == grey.tolist()


def test_texts_from_mining_to_the_next_version(cli, on_texts, reviews_at, tmp_path):
    settings = [each for each in on_texts if not each.startswith("data.")]
    loop = ["task=incremental", "task.inbox=inbox", "model.name=m", "task.settle_seconds=0", "task.format=json"]
    reviews_at(tmp_path / "inbox/1.csv", 120)
    first = cli(*settings, *loop, "data.text=review", "data.label=mood", "trainer.epochs=1").json
    assert (first["version"], first["promoted"]) == (1, True)

    rows = pd.read_csv(reviews_at(tmp_path / "new.csv", 120, seed=1))
    rows["review"] = "@you, " + rows["review"]
    rows.drop(columns="mood").to_csv(tmp_path / "new.csv", index=False)
    mining = ["miner=threshold", "miner.threshold=1", "task.hard_folder=hard"]
    cli("task=predict", "task.model=models:/m@champion", "task.input=new.csv", *mining)
    [hard] = (tmp_path / "hard").iterdir()
    pd.read_csv(hard).assign(mood=rows["mood"]).to_csv(tmp_path / "inbox/2.csv", index=False)
    rows.to_parquet(tmp_path / "inbox/3.parquet")  # the same rows, so they count once
    (tmp_path / "inbox/4.csv").write_text("review,mood\nfine,calm\n")

    second = cli(*settings, *loop, "trainer.epochs=3").json  # the champion knows its columns
    assert (second["parent"], second["promoted"], second["batches"]) == (1, True, ["2.csv"])
    assert "the class 'calm'" in second["left_out"]["4.csv"]
    assert cli(*settings, *loop).json["status"] == "waiting"


def test_images_go_through_the_inbox(cli, on_images, digits, tmp_path):
    settings = [each for each in on_images if not each.startswith("data.")]
    loop = ["task=incremental", "task.inbox=inbox", "model.name=m", "task.settle_seconds=0", "task.format=json"]
    for number, pattern in enumerate(["[01]/*0.png", "[01]/*5.png"], 1):
        for path in digits.glob(pattern):
            (tmp_path / "inbox" / path.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, tmp_path / "inbox" / path.parent.name)
        done = cli(*settings, *loop)
        assert (done.json["version"], done.json["parent"]) == (number, number - 1 or None)
        assert "is ignored" not in done.err
    assert "held-out rows, logloss_delta is" in done.err


def test_the_gate_keeps_the_better_classifier(cli, on_texts, trained, reviews):
    cli("task=publish", f"task.model={trained[0]}", "publishing=registry", "model.name=m")
    done = cli(*on_texts, "trainer.args.max_steps=1", "publishing=registry", "model.name=m")
    assert not done.json["published"]["registry"]["promoted"]
    assert "logloss_delta" in done.err and "Training reported" not in done.err and "split another way" not in done.err


def test_a_programs_own_model_cannot_score(trained, tmp_path):
    shutil.copytree(trained[0] / "model", tmp_path / "model")
    listed = json.loads((tmp_path / "model/schema.json").read_text())["model_files"]
    (tmp_path / "model/schema.json").write_text(json.dumps({"trainer": "transformers", "model_files": listed}))
    with pytest.raises(framework.CannotScoreError, match="only the program that trained it knows its input"):
        framework.load(tmp_path / "model")


@pytest.mark.parametrize("kind", ["bert", "bert price", "gpt2", "gpt2 null", "vit"])
def test_accumulating_gives_the_loss_of_one_large_batch(cli, on_texts, on_images, request, kind):
    model, _, label = kind.partition(" ")
    settings = on_images if model == "vit" else [*on_texts, f"data.label={label or 'mood'}"]
    settings = [*settings, f"trainer.model={request.getfixturevalue(model)}", "trainer.args.max_steps=1"]

    def loss(size, times):
        batches = [
            f"trainer.args.per_device_train_batch_size={size}",
            f"trainer.args.gradient_accumulation_steps={times}",
        ]
        return cli(*settings, *batches).json["metrics"]["train/loss"]

    assert loss(6, 3) == pytest.approx(loss(18, 1), rel=0.1)  # dropout differs


def test_the_sides_of_a_split_are_not_taken_for_classes(cli, on_images, digits, tmp_path):
    for side, pattern in (("fit", "[01]/*[05].png"), ("check", "[01]/*7.png")):
        for path in digits.glob(pattern):
            (tmp_path / "split" / side / path.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, tmp_path / "split" / side / path.parent.name)
    settings, folder = [*on_images, "trainer.args.max_steps=1"], tmp_path / "split"
    assert f"data.train={folder}/fit data.valid={folder}/check" in cli(*settings, "data.train=split", code=2).err
    shutil.make_archive(tmp_path / "split", "zip", folder)
    assert "data.train=<folder>/fit" in cli(*settings, "data.train=split.zip", code=2).err
    assert "Classes: 0, 1." in cli(*settings, "data.train=split/fit", "data.valid=split/check").err
    paths = sorted(path.relative_to(folder) for path in folder.rglob("*.png"))
    (folder / "index.txt").write_text("".join(f"{path} {path.parts[0]}\n" for path in paths))
    assert "Classes: check, fit." in cli(*settings, "data.train=split/index.txt").err


def test_a_pipeline_truncates_as_predict_does(cli, on_texts, tmp_path):
    settings = [*on_texts, "trainer.args.max_steps=1"]
    text = "the film was a very very very dull awful story"
    for name, length, more in (("a", 6, []), ("b", 9, ["trainer.base_model=a"])):
        cli(*settings, *more, f"trainer.max_length={length}", f"run.name={name}")
        classify = transformers.pipeline("text-classification", str(tmp_path / "runs" / name / "model"))
        [found] = classify(text, truncation=True)
        ours = framework.load(tmp_path / "runs" / name).predict({"review": [text]})
        assert found["score"] == pytest.approx(ours[f"probability_{found['label']}"][0].as_py(), abs=1e-6)
    assert "from 4 to 24 tokens" in cli(*settings, "trainer.base_model=b", "trainer.max_length=25", code=2).err


@pytest.mark.parametrize("cause", ["trainer.args.bf16", "trainer.args.fp16_full_eval", "trainer.dtype", "no bias"])
def test_labels_that_a_regressor_cannot_resolve_are_refused(cli, on_texts, gpt2, reviews, tmp_path, cause):
    rows = pd.read_csv(reviews)
    rows.assign(year=2000.5 + rows["id"] % 5, age=0.5 + rows["id"] % 5).to_csv(tmp_path / "rows.csv", index=False)
    setting = {"no bias": f"trainer.model={gpt2}", "trainer.dtype": "trainer.dtype=bfloat16"}.get(
        cause, f"{cause}=true"
    )
    settings = [*on_texts, "data.train=rows.csv", "trainer.args.max_steps=1", setting]
    refusal = cli(*settings, "data.label=year", code=2).err
    assert "a mean of 2002" in refusal and cause in refusal
    cli(*settings, "data.label=age")


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_a_transparent_image_is_put_on_white(tmp_path, mode):
    from framework.trainers.transformers.pixels import decoded

    drawing = Image.new("RGBA", (2, 1), (0, 0, 0, 0))
    drawing.putpixel((0, 0), (0, 0, 0, 255))
    drawing.convert(mode).save(tmp_path / "a.png")
    assert np.asarray(decoded((tmp_path / "a.png").read_bytes(), "a")).tolist() == [[[0] * 3, [255] * 3]]


@pytest.mark.parametrize(("label", "metric", "size"), [("mood", "logloss", 8), ("price", "rmse", 64)])
def test_validation_never_drops_its_last_batch(cli, on_texts, reviews_at, tmp_path, label, metric, size):
    reviews_at(tmp_path / "valid.csv", 13, seed=1)
    batches = ["trainer.args.dataloader_drop_last=true", f"trainer.args.per_device_eval_batch_size={size}"]
    done = cli(*on_texts, *batches, f"data.label={label}", "trainer.epochs=1", "data.valid=valid.csv", "run.name=a")
    [found] = cli("task=evaluate", "task.models=[a]", "task.input=valid.csv", "task.format=json").json["models"]
    assert done.json["metrics"][f"valid/{metric}"] == pytest.approx(found["metrics"][metric], rel=1e-4)


def test_lora_on_convolutions_needs_their_name(cli, on_images, vit, tmp_path):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], layer_type="basic")
    transformers.ResNetForImageClassification(config).save_pretrained(tmp_path / "resnet")
    shutil.copy(vit / "preprocessor_config.json", tmp_path / "resnet")
    settings = [*on_images, "trainer.model=resnet", "trainer.lora.r=2", "trainer.args.max_steps=1"]
    fix = "trainer.lora.target_modules=[convolution]"
    assert fix in cli(*settings, code=2).err
    cli(*settings, fix)


def test_images_are_read_from_hugging_faces_parquet(cli, on_images, digits, tmp_path):
    paths = sorted(digits.glob("[01]/*[05].png"))
    rows = pd.DataFrame({"label": [int(path.parent.name) for path in paths]})
    rows.assign(image=[{"bytes": path.read_bytes(), "path": path.name} for path in paths]).to_parquet(
        tmp_path / "a.parquet"
    )
    cli(*on_images, "data.train=a.parquet", "trainer.args.max_steps=1", "run.name=a")
    cli("task=predict", "task.model=a", "task.input=a.parquet")
    assert list(pd.read_csv(tmp_path / "predictions.csv")["path"]) == [path.name for path in paths]
    for cell in ({"bytes": None, "path": "a.png"}, "a.png", None):
        rows.assign(image=[cell] * len(rows)).to_parquet(tmp_path / "b.parquet")
        assert "row 1 needs an image file's bytes" in cli(*on_images, "data.train=b.parquet", code=2).err


def test_a_model_without_a_loss_is_refused(cli, on_images, vit, tmp_path):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.DeiTConfig(image_size=8, patch_size=4, **sizes)
    transformers.DeiTForImageClassificationWithTeacher(config).save_pretrained(tmp_path / "deit")
    shutil.copy(vit / "preprocessor_config.json", tmp_path / "deit")
    assert "computes no loss" in cli(*on_images, "trainer.model=deit", code=2).err
    assert not (tmp_path / "runs").exists()


def test_each_line_of_a_file_is_predicted(cli, trained, tmp_path):
    (tmp_path / "new.txt").write_text("a great film\nit is dull\n")
    cli("task=predict", f"task.model={trained[0]}", "task.input=new.txt", "data.format=lines")
    assert list(pd.read_csv(tmp_path / "predictions.csv")["prediction"]) == ["happy", "sad"]


def test_the_champion_is_scored_on_a_renamed_column(cli, on_texts, reviews, tmp_path):
    settings = [*on_texts, "publishing=registry", "model.name=m"]
    cli(*settings, "trainer.args.max_steps=1")
    pd.read_csv(reviews).rename(columns={"review": "body"}).to_csv(tmp_path / "rows.csv", index=False)
    done = cli(*settings, "data.train=rows.csv", "data.text=body", "trainer.epochs=8")
    assert done.json["published"]["registry"]["promoted"] and "logloss_delta" in done.err


def test_a_classifier_is_served(command, trained):
    run, _ = trained
    texts = ["a great film, 10", "NA"]
    expected = framework.load(run).predict({"review": texts}).to_pylist()
    client = Client.of(command.start("task=serve", f"task.model={run}", "task.port=0"))

    assert client.predict([{"review": text} for text in texts]) == expected
    assert client.post({"inputs": texts}).json["predictions"] == expected
    assert client.post('review\n"a great film, 10"\nNA\n', "text/csv").json["predictions"] == expected
    assert "'review'" in client.post([{"text": "good"}]).json["message"]
