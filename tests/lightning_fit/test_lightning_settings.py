"""What `fit` takes, refuses and warns of, what it stores, and what it leaves behind."""

import signal
import subprocess
import sys
from pathlib import Path

import lightning as L
import pytest
import torch
from lightning.pytorch import callbacks
from omegaconf import OmegaConf
from safetensors.torch import load
from torch.utils.data import DataLoader

from devtools.stored import everything, history, outcome, read, result, steps
from framework.core.errors import ConfigError
from framework.embedded.lightning import fit
from tests.lightning_fit.programs import CASES, QUIET, Data, Decay, Net, Rows, assert_same, sabotaged, stop, train

pytestmark = pytest.mark.filterwarnings("ignore")

SECRET = "hf_Zq81kLmN0pQrS7tUvWxYzAbCdEfGh12345"


def short(module, *data, name="run", settings=None, trainer=None, **named):
    trainer = trainer or L.Trainer(**QUIET, max_epochs=2, accelerator="cpu")
    fit(trainer, module, *data, storage_url="runs", run_name=name, settings=settings, **named)
    return trainer


def loader(count=8):
    return DataLoader(Rows(count), 4)


def test_changed_settings_are_refused_by_name_even_for_a_finished_run(stored):
    def run(**options):
        more = [callbacks.EMAWeightAveraging(decay=options.pop("decay", 0.9))]
        net = {"extra": OmegaConf.create({"sizes": [1, options.pop("size", 2)]}), **options.pop("net", {})}
        train("accumulation", max_epochs=1, more=more, net=net, **options)

    run()
    before = everything(stored())
    for name, options in {
        "hparams.dropout": {"net": {"dropout": 0.3}},
        "hparams.extra.sizes": {"size": 3},
        "optimizer.lr": {"net": {"lr": 0.01}},
        "scheduler.gamma": {"net": {"gamma": 0.5}},
        "scheduler.interval": {"net": {"schedule": "epoch"}},
        "loader.batch_size": {"batch_size": 5},
        "Trainer.accumulate_grad_batches": {"accumulate_grad_batches": 3},
        "Trainer.gradient_clip_val": {"gradient_clip_val": 1},
        "Trainer.precision": {"precision": "bf16-mixed"},
        "Trainer.val_check_interval": {"val_check_interval": 1},
        "callbacks.EMAWeightAveraging.kwargs": {"decay": 0.99},
    }.items():
        with pytest.raises(ConfigError, match=name):
            run(**options)
    assert everything(stored()) == before


def test_a_length_that_cannot_change_is_refused():
    train("manual max_steps", max_steps=3)
    with pytest.raises(ConfigError, match=r"Trainer\.max_steps"):
        train("manual max_steps", max_steps=4)

    stop("bf16", 7, "begun")
    with pytest.raises(ConfigError, match="max_epochs"):
        train("bf16", "begun", max_epochs=1)


def test_other_starting_weights_and_callbacks_get_a_warning(caplog, stored):
    train("plateau", "unbroken", max_epochs=1)
    stop("plateau", 2, max_epochs=1)
    train("plateau", max_epochs=1, seed=2)
    assert "other values for the seed, the starting weights" in caplog.text
    assert outcome(stored()) == outcome(stored("unbroken"))

    train("plateau", max_epochs=1, more=[Decay()])
    assert "other values for callbacks.Decay" in caplog.text


def test_no_secret_and_no_pickle_is_stored_or_read(stored, monkeypatch):
    class Careless(Net):
        def on_train_start(self):
            self.client = {"api_key": SECRET}

    def run(settings=None):
        short(Careless(extra={"hf_token": SECRET, "width": 3}), loader(), settings=settings)

    with pytest.raises(SystemExit):
        run(sabotaged("SIGTERM", 1))
    monkeypatch.setattr(torch, "load", None)
    monkeypatch.setattr(torch, "save", None)
    run()

    files = everything(stored())
    assert b"hparams.extra.width" in files["identity.json"]
    assert [name for name, content in files.items() if SECRET.encode() in content] == []
    assert [name for name, content in files.items() if b"data.pkl" in content] == []


def test_each_step_has_the_metrics_that_it_logged(stored):
    train("fields", max_epochs=1)
    rows = history(stored())

    assert [row["step"] for row in rows if "rare" in row] == [2]
    assert set(rows[0]) == {"step", "train/accuracy_step"}
    assert set(rows[-1]) - set(rows[0]) == {
        *("train/accuracy_epoch", "valid/loss", "f1", "recall", "auc", "mean", "odd", "total")
    }


class Worsening(Net):
    def validation_step(self, batch, number):
        self.log("val_error", [3.0, 1.0, 2.0, 4.0, 5.0][self.current_epoch])


def test_the_programs_own_metric_chooses_the_best_model_and_stops_the_run(stored):
    def run(name, epochs, settings=None):
        torch.manual_seed(0)
        average = callbacks.EMAWeightAveraging(decay=0.5)
        trainer = L.Trainer(**QUIET, max_epochs=epochs, callbacks=[average], accelerator="cpu")
        return short(Worsening(), loader(), loader(), name=name, settings=settings, trainer=trainer).lightning_module

    monitor = {"monitor.metric": "val_error", "monitor.mode": "min"}
    run("run", 5, {**monitor, "retention": "best", "hooks.early_stopping.patience": 2})

    assert [result(stored())[key] for key in ("best_step", "step", "stopped_early")] == [4, 8, True]
    assert_same(load(read(stored(), "model/model.safetensors")), run("two epochs", 2).state_dict())


def test_the_default_monitor_is_not_guessed_from_another_name(stored, caplog):
    class Conventional(Net):
        def validation_step(self, batch, number):
            self.log("valid/loss", [3.0, 1.0, 2.0, 4.0, 5.0][self.current_epoch])

    trainer = L.Trainer(**QUIET, max_epochs=5, accelerator="cpu")
    short(Conventional(), loader(), loader(), settings={"retention": "best"}, trainer=trainer)
    assert 4 in steps(stored())
    assert 2 not in steps(stored())

    with pytest.raises(ConfigError, match="judged by valid/loss, but its validation logs only val_error"):
        short(Worsening(), loader(), loader(), name="other", settings={"retention": "best"})
    short(Worsening(), loader(), loader(), name="misspelt", settings={"monitor.metric": "val_loss"})
    assert "judged by val_loss, but its validation logs only val_error" in caplog.text


def test_the_data_can_be_given_in_each_of_lightnings_ways(stored):
    class Provided(Net):
        def train_dataloader(self):
            return loader()

        def val_dataloader(self):
            return loader(4)

    def run(name, kind, *data, **named):
        torch.manual_seed(0)
        short(kind(), *data, name=name, **named)
        return history(stored(name))

    expected = run("by position", Net, loader(), loader(4))
    assert run("by name", Net, train_dataloaders=loader(), val_dataloaders=loader(4)) == expected
    assert run("its own", Provided) == expected
    assert run("module", Net, Data()) == run("named module", Net, datamodule=Data())
    assert "valid/loss/dataloader_idx_1" in run("several", Net, loader(), loader(4), loader())[-1]


def test_an_unseeded_program_gets_the_same_split_each_time():
    splits = []
    for _ in range(2):
        torch.seed()
        short(Net(), data := Data())
        splits.append(data.rows.indices)

    assert splits[0] == splits[1]


class Unstorable(Net):
    def on_save_checkpoint(self, checkpoint):
        checkpoint["clock"] = object()


class Iterating(Net):
    def training_step(self, dataloader_iter):
        return self.loss(next(dataloader_iter)[0])


@pytest.mark.parametrize(
    ("words", "options", "arguments"),
    [
        ("devices=1", {"devices": 2, "strategy": "ddp"}, lambda: (Net(), loader())),
        ("fast_dev_run", {"fast_dev_run": True}, lambda: (Net(), loader())),
        ("max_epochs=0", {"max_epochs": 0}, lambda: (Net(), loader())),
        ("LearningRateFinder", {"callbacks": [callbacks.LearningRateFinder()]}, lambda: (Net(), loader())),
        ("one training loader", {}, lambda: (Net(), {"a": loader(), "b": loader()})),
        ("no training data", {}, lambda: (Net(),)),
        ("no batch", {}, lambda: (Net(), DataLoader(Rows(2), 4, drop_last=True))),
        ("both a data module and loaders", {}, lambda: (Net(), Data(), loader())),
        ("LightningModule second", {}, lambda: (torch.nn.Linear(1, 1), loader())),
        ("dataloader_iter", {}, lambda: (Iterating(), loader())),
        ("clock.*pickle", {}, lambda: (Unstorable(), loader())),
    ],
)
def test_what_cannot_be_resumed_is_refused_before_anything_is_stored(words, options, arguments):
    trainer = L.Trainer(**{**QUIET, "max_epochs": 1, "accelerator": "cpu", **options})
    with pytest.raises(ConfigError, match=words):
        short(*arguments(), trainer=trainer)
    assert [path for path in Path().rglob("*") if path.is_file()] == []


def test_what_shows_only_in_training_is_refused_there():
    class Replacing(Net):
        def on_train_epoch_end(self):
            self.trainer.strategy.setup_optimizers(self.trainer)

    class Early(Net):
        def on_save_checkpoint(self, checkpoint):
            checkpoint["loss"] = self.trainer.callback_metrics["train/loss"]

    with pytest.raises(ConfigError, match="fails before the first batch: KeyError"):
        short(Early(), loader(), name="early")
    with pytest.raises(ConfigError, match="replaced an optimiser"):
        short(Replacing(), loader())
    with pytest.raises(ConfigError, match="no batch 1 in epoch 1"):
        short(Net(), (batch for batch in loader()), name="generator")


def test_what_cannot_be_exact_is_named(caplog):
    class Drawing(Net):
        generator = None

        def setup(self, stage):
            self.generator = torch.Generator()

        def loss(self, batch):
            return super().loss(batch) * torch.rand((), generator=self.generator)

    timed = {"max_time": "00:01:00:00", "val_check_interval": "00:00:10:00"}
    short(Drawing(), loader(), trainer=L.Trainer(**QUIET, **timed, max_epochs=1, accelerator="cpu"))

    for words in ("max_time ends", "val_check_interval in time", "model.generator changes in training"):
        assert words in caplog.text


def test_the_programs_objects_work_as_before():
    _, module, rows, held_out = CASES["plateau"].build()
    trainer = L.Trainer(max_epochs=2, accelerator="cpu")  # with its logger, progress bar and own checkpoints
    owners = trainer, trainer.fit_loop, trainer.strategy, trainer._signal_connector, trainer._logger_connector
    handler = signal.getsignal(signal.SIGTERM)
    short(module, rows, held_out, trainer=trainer)

    assert trainer.state.finished
    assert signal.getsignal(signal.SIGTERM) is handler
    assert [value for owner in owners for value in vars(owner).values() if "<locals>" in repr(value)] == []
    assert "valid/loss" in trainer.validate(module, held_out, verbose=False)[0]
    assert "test/loss" in trainer.test(dataloaders=held_out, ckpt_path="best", verbose=False)[0]
    with pytest.raises(ConfigError, match="trained before"):
        short(module, rows, held_out, trainer=trainer)


@pytest.mark.parametrize("bar", [callbacks.TQDMProgressBar, callbacks.RichProgressBar])
def test_lightnings_own_displays_go_on_after_a_resume(bar, stored):
    shown = {"logger": True, "enable_checkpointing": True, "enable_progress_bar": True, "max_epochs": 2}
    train("plateau", "unbroken", max_epochs=2)
    stop("plateau", 3, more=[bar(), callbacks.LearningRateMonitor()], **shown)
    for _ in range(2):
        train("plateau", more=[bar(), callbacks.LearningRateMonitor()], **shown)

    assert outcome(stored()) == outcome(stored("unbroken"))


def test_the_older_package_name_works_too(stored):
    import pytorch_lightning as pl

    class Older(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch):
            self.log("loss", loss := self.layer(batch[0]).square().mean(), on_epoch=True)
            return loss

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    def run(name, settings=None):
        torch.manual_seed(0)
        trainer = pl.Trainer(**QUIET, max_epochs=2, accelerator="cpu")
        short(Older(), loader(), name=name, settings=settings, trainer=trainer)

    run("unbroken")
    with pytest.raises(SystemExit):
        run("run", sabotaged("SIGTERM", 3))
    run("run")

    assert outcome(stored()) == outcome(stored("unbroken"))


def test_a_checkpoint_can_be_named_as_a_model(cli, stored):
    module = train("average", max_epochs=1)
    cli("task=publish", "task.model=runs/run@5", "publishing=registry", "model.name=mine")

    [weights] = [path for path in Path().rglob("model.safetensors") if "run" not in path.parts]
    assert_same(load(weights.read_bytes()), module.state_dict())


def test_a_missing_extra_names_its_install_command():
    code = "import sys; sys.modules['lightning'] = None; import framework.embedded.lightning"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)

    assert "[lightning]" in done.stderr
