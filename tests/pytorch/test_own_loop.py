"""`durable` around a plain loop: what it stores, and that it resumes exactly."""

import pickle
import random
import shutil
import signal
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
import torch
from safetensors.torch import load
from torch import nn
from torch.utils.data import DataLoader, IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader

from devtools.stored import everything, history, outcome, read, result, steps
from framework import ConfigError
from framework.embedded.torch import durable
from tests.pytorch import own_loops
from tests.pytorch.own_loop_program import ROWS, main
from tests.pytorch.own_loops import Stream, convolving, shuffled, small


@pytest.fixture
def resumes_exactly(runs, stop_at):
    def check(make_loader, stops, **options):
        small(runs.url, "unbroken", make_loader, **options)
        for step in stops:
            with pytest.raises(SystemExit, match="143"):
                small(runs.url, "run", make_loader, stop_at(step), **options)
            assert steps(runs / "run")[-1] == step
        small(runs.url, "run", make_loader, **options)
        assert outcome(runs / "run") == outcome(runs / "unbroken")

    return check


def test_a_stop_at_any_step_gives_the_same_model_and_unpickles_nothing(runs, stop_at, monkeypatch):
    main(runs.url, "unbroken", epochs=2)
    for owner, name in [(pickle, "load"), (pickle, "loads"), (pickle, "Unpickler"), (torch, "load")]:
        monkeypatch.delattr(owner, name)
    for step in [1, 2, 3, 9, 11, 12, 20]:
        with pytest.raises(SystemExit, match="143"):
            main(runs.url, epochs=2, settings=stop_at(step))
    main(runs.url, epochs=2)
    assert outcome(runs / "run") == outcome(runs / "unbroken")
    assert [step for step, row in enumerate(history(runs / "run"), 1) if "valid/loss" in row] == [11, 22]


def test_a_finished_run_gives_the_program_its_model_and_can_be_extended(runs):
    trained = main(runs.url, epochs=1).state_dict()
    stored = everything(runs / "run")
    for weights in (main(runs.url, epochs=1).state_dict(), load(read(runs / "run", "model/model.safetensors"))):
        torch.testing.assert_close(dict(weights), dict(trained), rtol=0, atol=0)
    assert everything(runs / "run") == stored

    main(runs.url, epochs=2)
    main(runs.url, "unbroken", epochs=2)
    assert outcome(runs / "run") == outcome(runs / "unbroken")
    with pytest.raises(ConfigError, match="epochs"):
        main(runs.url, epochs=1)


@pytest.mark.parametrize("is_finished", [False, True])
def test_changed_settings_are_refused_by_name(runs, stop_at, is_finished):
    with pytest.raises(SystemExit):
        main(runs.url, epochs=1, settings=stop_at(4))
    if is_finished:
        main(runs.url, epochs=1)
    stored = everything(runs / "run")
    changes = {"optimizer.lr": {"lr": 0.1}, "model.0": {"width": 8}, "loader.batch_size": {"batch_size": 4}}
    for name, change in (changes | {"identity.data": {"version": "v2"}}).items():
        with pytest.raises(ConfigError, match=name):
            main(runs.url, epochs=1, **change)
    assert everything(runs / "run") == stored


def test_a_stored_run_of_format_2_resumes_to_its_model(tmp_path, runs):
    shutil.copytree(Path(__file__).parents[1] / "data/format-2-own-loop", tmp_path, dirs_exist_ok=True)
    epochs = []
    model = small(runs.url, "run", shuffled, after=lambda epoch, run: epochs.append(epoch))
    assert epochs == [1, 2]
    torch.testing.assert_close(dict(model.state_dict()), load((tmp_path / "unbroken.safetensors").read_bytes()))


@pytest.mark.parametrize(("rows", "stops"), [(32, [2, 4, 6]), (8, [1, 2])])
def test_code_at_the_start_of_an_epoch_counts_once(resumes_exactly, rows, stops):
    def before(epoch, model, optimizer):
        optimizer.param_groups[0]["lr"] *= 0.5 + random.random()
        model[0].requires_grad_(epoch > 0)

    resumes_exactly(lambda: DataLoader(ROWS[:rows], 8, shuffle=True), stops, before=before)


def test_validation_that_swallows_the_signal_is_still_left_and_done_again(runs):
    def validate(epoch, run):
        run.log({"valid/loss": random.random()})

    def swallow(epoch, run):
        with suppress(BaseException):
            signal.raise_signal(signal.SIGINT)
        time.sleep(600)

    with pytest.raises(SystemExit, match="130"):
        small(runs.url, "run", shuffled, {"hooks.checkpoint.every_n_steps": 100}, after=swallow)
    assert steps(runs / "run") == [3]
    for name in ("run", "unbroken"):
        small(runs.url, name, shuffled, after=validate)
    assert outcome(runs / "run") == outcome(runs / "unbroken")


def test_a_loop_that_was_left_stays_left(runs):
    seen = []

    def after(epoch, run):
        seen.append(epoch)
        return epoch == 1

    for _ in range(2):
        small(runs.url, "run", shuffled, after=after)
    assert seen == [0, 1]
    assert (result(runs / "run")["step"], result(runs / "run")["stopped_early"]) == (8, True)


def test_settings_turn_on_early_stopping_sync_and_publishing(runs, cli):
    def after(epoch, run):
        (run.output_dir / f"epoch-{epoch}.txt").write_text("done")
        run.log({"valid/loss": [3, 1, 2, 2, 2, 2][epoch]})

    settings = {"retention": "best", "hooks.early_stopping.patience": 2, "publishing": "registry", "model.name": "m"}
    small(runs.url, "run", shuffled, settings, epochs=6, after=after)
    small(runs.url, "two", shuffled, epochs=2)
    assert (result(runs / "run")["step"], result(runs / "run")["best_step"]) == (16, 8)
    assert outcome(runs / "run")["model"] == outcome(runs / "two")["model"]
    assert read(runs / "run", "output/epoch-3.txt") == b"done"
    assert cli("task=status", "model.name=m", "task.format=json").json["champion"] == 1


class PlacedStream(IterableDataset):
    """States its position, and counts the rows that it reads."""

    reads = 0

    def __init__(self):
        self.done = 0

    def __iter__(self):
        while self.done < 36:
            PlacedStream.reads += 1
            self.done += 1
            yield ROWS[self.done - 1] + torch.randn(6)
        self.done = 0

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.done = state["done"]


LOADERS = {
    "list": lambda: list(ROWS[:40].split(8)),
    "own generator": lambda: DataLoader(ROWS[:36], 8, shuffle=True, generator=torch.Generator().manual_seed(3)),
    "replayed": lambda: DataLoader(Stream(), 8),
    "replayed in workers": lambda: DataLoader(Stream(), 8, num_workers=2, persistent_workers=True),
    "placed": lambda: DataLoader(PlacedStream(), 8),
    "torchdata": lambda: StatefulDataLoader(PlacedStream(), 8),
    "torchdata in workers": lambda: StatefulDataLoader(PlacedStream(), 12, num_workers=2),
    "torchdata with indices": lambda: StatefulDataLoader(ROWS[:36], 8, shuffle=True),
}


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=pytest.mark.slow if "in workers" in kind else []) for kind in LOADERS]
)
def test_each_kind_of_loader_resumes(resumes_exactly, caplog, kind):
    resumes_exactly(LOADERS[kind], [3, 5, 6], epochs=2)
    assert "exact" not in caplog.text
    assert "may differ" not in caplog.text


def test_a_stream_that_states_its_position_is_not_replayed(runs, stop_at):
    with pytest.raises(SystemExit):
        small(runs.url, "run", LOADERS["placed"], stop_at(3), epochs=1)
    PlacedStream.reads = 0
    small(runs.url, "run", LOADERS["placed"], epochs=1)
    assert PlacedStream.reads == 36 - 3 * 8


class Unstorable:
    def state_dict(self):
        return {"lock": object()}

    def load_state_dict(self, state):
        raise AssertionError


@pytest.mark.parametrize(("entry", "message"), [([], "lacks state_dict"), (Unstorable(), "without pickle")])
def test_state_that_cannot_be_kept_is_refused_before_anything_is_stored(runs, entry, message):
    with pytest.raises(ConfigError, match=message):
        small(runs.url, "run", shuffled, state={"mine": entry})
    assert not everything(runs)


@pytest.mark.parametrize(
    "options",
    [{"make": partial(torch.optim.AdamW, fused=True)}, {"make": torch.optim.NAdam, "dtype": torch.float64}],
    ids=["memory layout", "state in another type"],
)
def test_layouts_types_and_plain_attributes_come_back(runs, stop_at, caplog, options):
    convolving(runs.url, "unbroken", **options)
    for step in (2, 6):
        with pytest.raises(SystemExit):
            convolving(runs.url, "run", stop_at(step), has_bar=True, **options)
    convolving(runs.url, "run", **options)
    assert outcome(runs / "run") == outcome(runs / "unbroken")
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize("breaks", [False, True])
def test_code_after_the_loop_is_not_stored(runs, breaks):
    first, again = (convolving(runs.url, "run", breaks=breaks)[0].weight for _ in range(2))
    assert torch.equal(first, again)
    assert torch.equal(load(read(runs / "run", "model/model.safetensors"))["0.weight"] * 2, first)


@pytest.mark.parametrize("last_batch", [1, None])
def test_code_after_one_pass_is_not_stored(runs, last_batch):
    def program():
        model = nn.Linear(1, 1)
        nn.init.zeros_(model.weight)
        with durable(runs.url, "run", {"model": model}) as run:
            for _ in run.batches(shuffled()):
                model.weight.data += 1
                if run.batch == last_batch:
                    break
            model.weight.data *= 10
        return model.weight.item()

    trained = 2 if last_batch else 4
    assert [program(), program()] == [10 * trained] * 2
    assert load(read(runs / "run", "model/model.safetensors"))["weight"] == trained


def test_a_signal_after_one_pass_redoes_its_last_step(runs):
    def program(name, is_stopped=False):
        torch.manual_seed(0)
        model = nn.Linear(1, 1)
        with durable(runs.url, name, {"model": model}) as run:
            for _ in run.batches(shuffled()):
                model.weight.data += torch.rand(1)
            if is_stopped:
                signal.raise_signal(signal.SIGTERM)
            run.log({"valid/loss": model.weight})

    with pytest.raises(SystemExit, match="143"):
        program("run", is_stopped=True)
    assert steps(runs / "run") == [3]
    program("run")
    program("unbroken")
    assert outcome(runs / "run") == outcome(runs / "unbroken")


def test_one_pass_over_nothing_is_refused(runs):
    with pytest.raises(ConfigError, match="gave no batch"), durable(runs.url, "run", {"model": nn.Linear(1, 1)}) as run:
        list(run.batches(iter(())))
    assert not (runs / "run").files("model")


def test_settings_in_functions_and_the_seed_are_compared(runs, caplog, monkeypatch):
    convolving(runs.url, "run")
    convolving(runs.url, "run", seed=1)
    assert "other values for the seed" in caplog.text
    with pytest.raises(ConfigError, match=r"ema\.decay"):
        convolving(runs.url, "run", decay=0.5)
    monkeypatch.setattr(own_loops, "WARM_UP", 5)
    with pytest.raises(ConfigError, match=r"scheduler\.lr_lambdas"):
        convolving(runs.url, "run")
