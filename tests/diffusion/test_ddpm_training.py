"""What `trainer=diffusers` reads, learns and exports."""

import json
import shutil
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from devtools import stored
from framework import Setup
from framework.contracts.settings import DataSettings
from framework.models.reference import resolve
from framework.storage import Storage


@pytest.fixture
def read(tmp_path):
    """Saves images in a folder, and gives them back as the trainer sees them."""
    from framework.trainers.diffusers.images import Images

    def read(pictures, **options):
        for name, picture in pictures.items():
            (tmp_path / "images" / name).parent.mkdir(parents=True, exist_ok=True)
            picture.save(tmp_path / "images" / name, **options)
        data = DataSettings(train=str(tmp_path / "images"), valid_fraction=0)
        pixels = Images(Setup(data, Storage(), tmp_path), None, None, unit=4).train
        return [((pixels[number] + 1) * 127.5).round().numpy() for number in range(len(pixels))]

    return read


def test_mixed_sizes_and_modes_become_squares_of_one_size(read):
    wide = Image.new("RGB", (90, 10), "blue")
    wide.paste("red", (30, 0, 60, 10))
    pictures = {
        "a.png": wide,
        "b/c.png": Image.new("L", (9, 30), 77),
        "d.png": Image.new("RGBA", (200, 200), (0, 0, 0, 0)),
        "e.png": Image.new("RGB", (10, 10), (0, 255, 0)).convert("P"),
    }
    found = read(pictures)
    assert {each.shape for each in found} == {(3, 8, 8)}
    colours = [np.unique(each.reshape(3, -1).T, axis=0).tolist() for each in found]
    assert colours == [[[255, 0, 0]], [[77, 77, 77]], [[255, 255, 255]], [[0, 255, 0]]]


@pytest.mark.parametrize("name", ["a.png", "a.tiff", "a.pgm"])
def test_16_bit_grey_keeps_its_shades(read, name):
    [found] = read({name: Image.fromarray(np.full((100, 100), 100 * 257, np.uint16))})
    assert (found.shape, np.unique(found).tolist()) == ((1, 64, 64), [100])


def test_a_photo_is_turned_upright(read):
    picture = Image.new("L", (8, 8))
    picture.paste(255, (0, 0, 8, 4))
    exif = Image.Exif()
    exif[0x0112] = 3  # upside down
    [found] = read({"a.png": picture}, exif=exif)
    assert found[0, :, 0].tolist() == [0] * 4 + [255] * 4


def test_a_flat_folder_of_colour_images_with_its_own_validation(cli, tiny_ddpm, runs, tmp_path):
    for folder in ("photos", "others"):
        (tmp_path / folder).mkdir()
        for number in range(3):
            Image.new("RGB", (12 + number, 13), (number, 99, len(folder))).save(tmp_path / folder / f"{number}.jpg")
    done = cli(*tiny_ddpm, "data.train=photos", "data.valid=others", "data.label=x", "trainer.samples.count=5")
    assert "3 training and 3 validation images, as 12 by 12 pixels in colour" in done.err
    assert "data.label is ignored" in done.err
    assert Image.open(BytesIO(runs.get("a/output/samples/epoch-0002.png"))).size == (38, 25)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("trainer.image_size=7", "multiple of 2. Set it to 8"),
        ("trainer.channels=2", "trainer.channels is 2"),
        ("trainer.unet.dropot=0.1", "Did you mean 'dropout'"),
        ("trainer.unet.in_channels=3", "Set trainer.channels"),
        ("trainer.unet.block_out_channels=8", "should list each level's channels"),
        ("trainer.unet.norm_num_groups=3", "trainer.unet"),
        ("trainer.unet.num_class_embeds=10", "cannot denoise images of 8 by 8"),
        ("trainer.scheduler.prediction_type=noise", "trainer.scheduler.prediction_type is 'noise'"),
        ("trainer.scheduler.variance_type=learned", "learns no variance"),
        ("trainer.scheduler.num_train_timesteps=0", "cannot denoise"),
        ("trainer.samples.step=3", "Did you mean 'steps'"),
        ("data.valid_fraction=0.0001", "leaves no validation rows"),
        ("data.train=cut", "1.png is not a readable image"),
        ("data.train=floats", "has 32-bit pixels"),
    ],
)
def test_bad_input_is_refused_before_anything_is_stored(cli, tiny_ddpm, digits, runs, tmp_path, setting, message):
    stored.local(tmp_path).put("cut/1.png", next(digits.glob("*/*.png")).read_bytes()[:60])
    (tmp_path / "floats").mkdir()
    Image.new("F", (8, 8), 0.5).save(tmp_path / "floats/1.tiff")
    assert message in cli(*tiny_ddpm, setting, code=2).err
    assert not runs.files()


def test_a_missing_extra_names_its_install_command(cli, monkeypatch):
    monkeypatch.setattr("framework.core.errors.find_spec", lambda name: name != "diffusers")
    assert "pip install 'durable-training[diffusers]'" in cli("trainer=diffusers", code=2).err


def test_checking_the_settings_imports_nothing_heavy(command):
    program = "import sys, framework.trainers.diffusers.trainer as t; t.DiffusersTrainer(); print(*sys.modules)"
    assert not {"torch", "diffusers", "PIL"} & set(command.start_python("-c", program).finish().out.split())


def test_a_diverged_training_exports_nothing(cli, tiny_ddpm, runs):
    assert "Lower trainer.learning_rate" in cli(*tiny_ddpm, "trainer.learning_rate=1e30", code=1).err
    assert not runs.files("a/model")


@pytest.mark.parametrize("target", ["epsilon", "sample", "v_prediction"])
def test_it_learns(cli, tiny_ddpm, runs, target):
    faster = ["trainer.learning_rate=0.02", "trainer.accumulation=1", "trainer.epochs=4"]
    cli(*tiny_ddpm, *faster, f"trainer.scheduler.prediction_type={target}")
    first, *_, last = (row["valid/loss"] for row in stored.history(runs / "a") if "valid/loss" in row)
    assert last < 0.95 * first


def test_validation_draws_the_same_noise_in_each_epoch_and_for_any_batch_size(cli, tiny_ddpm, runs):
    losses = []
    for size in (20, 200):
        cli(*tiny_ddpm, "trainer.learning_rate=1e-30", f"trainer.batch_size={size}", f"run.name={size}")
        losses += [row["valid/loss"] for row in stored.history(runs / str(size)) if "valid/loss" in row]
    assert losses == pytest.approx([losses[0]] * 4, rel=1e-5)


def test_accumulation_equals_a_larger_batch(cli, tiny_ddpm, runs, monkeypatch):
    import torch

    # The noise follows from the image here, so that it does not matter which batch an image is in.
    monkeypatch.setattr(torch, "randn_like", lambda images: images.flip(-2))
    monkeypatch.setattr(torch, "randint", lambda high, size, **_: torch.full(size, high // 2))
    gradients = []
    clip = torch.nn.utils.clip_grad_norm_
    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", lambda *each: gradients.append(n := clip(*each)) or n)
    plain = [*tiny_ddpm, "trainer.flip=false", "trainer.unet.dropout=0", "trainer.epochs=1"]
    cli(*plain, "trainer.batch_size=25", "trainer.accumulation=4")
    cli(*plain, "trainer.batch_size=100", "trainer.accumulation=1", "run.name=b")
    assert len(gradients) == 4
    assert torch.allclose(torch.stack(gradients[:2]), torch.stack(gradients[2:]), rtol=1e-3)


def test_the_export_is_the_average_and_plain_diffusers_draws_the_grid_from_it(unbroken_ddpm):
    import torch
    from diffusers import DDPMPipeline

    pipeline = DDPMPipeline.from_pretrained((unbroken_ddpm / "model").path)
    generators = [torch.Generator().manual_seed(number) for number in range(4)]
    first = pipeline(4, generator=generators, num_inference_steps=2).images[0]
    grid = Image.open(BytesIO(unbroken_ddpm.get("output/samples/epoch-0002.png")))
    assert grid.crop((0, 0, 8, 8)).convert("L").tobytes() == first.tobytes()


def test_a_checkpoint_can_be_named_as_a_model(cli, tiny_ddpm, unbroken_ddpm, runs):
    cli(*tiny_ddpm, "trainer.epochs=1")
    for step, run in ((5, runs / "a"), (10, unbroken_ddpm)):
        files = dict(resolve(f"{unbroken_ddpm.url}@{step}", Storage(), "model"))
        exported = stored.everything(run / "model")
        assert json.loads(files.pop("schema.json"))["trainer"] == json.loads(exported.pop("schema.json"))["trainer"]
        assert files == exported


def test_early_stopping_exports_the_best_epoch(cli, tiny_ddpm, runs):
    cli(*tiny_ddpm, "trainer.learning_rate=1e-30", "trainer.epochs=9", "hooks.early_stopping.patience=1")
    result = stored.result(runs / "a")
    assert (result["best_step"], result["step"], result["stopped_early"]) == (5, 10, True)


def test_it_is_versioned_and_does_not_score(cli, unbroken_ddpm, digits):
    done = cli("task=publish", f"task.model={unbroken_ddpm.url}", "publishing=registry", "task.format=json")
    assert done.json["published"]["registry"]["gate"]["scored"] is False
    assert "cannot predict" in cli("task=predict", "task.model=models:/digits/1", f"task.input={digits}", code=2).err
    inbox = ["task=incremental", "trainer=diffusers", "model.name=m", f"task.inbox={digits}"]
    assert "Use task=train" in cli(*inbox, code=2).err
    condition = "gate.conditions=[{metric:accuracy,operator:ge,threshold:0}]"
    cli("task=publish", f"task.model={unbroken_ddpm.url}", "publishing=registry", "model.name=m", condition, code=2)


def test_the_report_shows_the_grids_of_all_attempts(cli, tiny_ddpm, runs, tmp_path):
    quick = [*tiny_ddpm, "trainer.batch_size=200"]
    cli(*quick, "trainer.epochs=5")
    shutil.rmtree(tmp_path / ".framework")
    cli(*quick, "trainer.epochs=6")
    page = runs.get("a/report.html")
    assert [page.count(b"<figcaption>Epoch %d<" % epoch) for epoch in range(1, 7)] == [1] * 6
    cli("task=report", "run.name=a")
    assert (tmp_path / "report.html").read_bytes() == page
