"""`durable` warns of what in a plain loop could make a resume differ."""

import random
import re
from contextlib import suppress
from itertools import cycle, islice

import numpy as np
import pytest
import torch
from safetensors.torch import load
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset
from tqdm import tqdm

from devtools.stored import history, outcome, read, result
from framework.embedded.torch import durable
from tests.pytorch.own_loop_program import ROWS, main
from tests.pytorch.own_loops import Stream, convolving, shuffled, small


def test_other_starting_weights_get_a_warning(runs, stop_at, caplog):
    with pytest.raises(SystemExit):
        main(runs.url, epochs=1, settings=stop_at(4))
    assert "starting weights" not in caplog.text
    main(runs.url, epochs=1, seed=1)
    assert "starting weights" in caplog.text
    main(runs.url, "unbroken", epochs=1)
    assert outcome(runs / "run") == outcome(runs / "unbroken")


def test_a_generator_that_cannot_be_seeded_is_named_at_the_start(runs, caplog):
    class Noisy(TensorDataset):
        def __init__(self):
            super().__init__(ROWS)
            self.chance = random.Random()

        def __getitem__(self, index):
            return ROWS[index] + self.chance.random()

    small(runs.url, "run", lambda: DataLoader(Noisy(), 44), epochs=1)
    assert "Noisy.chance" in caplog.text


CHANCE = np.random.default_rng()


class UnseededStream(IterableDataset):
    def __iter__(self):
        return (row + CHANCE.random() for row in ROWS)


class SharingStream(IterableDataset):
    chance = random.Random()

    def __iter__(self):
        return (row + self.chance.random() for row in ROWS)


class InnocentStream(IterableDataset):
    CHANCE = 2

    def __iter__(self):
        return iter(ROWS * self.CHANCE)


def unseeded_batches():
    yield ROWS + CHANCE.random()


def batches_from(given):
    yield ROWS + given.random()


def with_closure(generator):
    return DataLoader(Stream(), 8, collate_fn=lambda rows: torch.stack(rows) + torch.rand(1, generator=generator))


@pytest.mark.parametrize(
    ("make_loader", "named"),
    [
        (lambda: DataLoader(UnseededStream(), 44), ["CHANCE"]),
        (lambda: DataLoader(SharingStream(), 44), ["SharingStream.chance"]),
        (lambda: DataLoader(InnocentStream(), 44), []),
        (unseeded_batches, ["CHANCE"]),
        (lambda: islice(batches_from(random.Random()), 1), ["given"]),
        (lambda: islice(DataLoader(ROWS, 8, shuffle=True, num_workers=1), 2), []),
        (lambda: with_closure(torch.Generator()), ["generator"]),
        (lambda: with_closure(torch.default_generator), []),
    ],
)
def test_a_generator_that_a_stream_takes_from_outside_is_named(runs, caplog, make_loader, named):
    small(runs.url, "run", make_loader, epochs=1)
    assert re.findall("since (.*) is a random generator", caplog.text) == named


@pytest.mark.parametrize("is_held", [False, True])
def test_the_warning_says_if_code_after_a_left_loop_is_stored(runs, caplog, is_held):
    model = nn.Linear(1, 1)
    with durable(runs.url, "run", {"model": model}) as run:
        bar = tqdm(run.epochs(2)) if is_held else None
        for _ in bar if is_held else run.epochs(2):
            list(run.batches(shuffled()))
            break
        nn.init.zeros_(model.weight)
    assert (load(read(runs / "run", "model/model.safetensors"))["weight"] == 0) == is_held
    assert ("is stored too" in caplog.text) == is_held


@pytest.mark.parametrize(("forgotten", "kind"), [("optimizer", "AdamW"), ("scheduler", "LambdaLR")])
def test_what_the_state_lacks_is_named(runs, caplog, forgotten, kind):
    convolving(runs.url, "run", forgotten=forgotten)
    assert f"{kind} is not in the state" in caplog.text


def test_a_count_a_hidden_generator_and_a_caught_error_are_named(runs, caplog):
    chance = random.Random(0)
    loader = DataLoader(ROWS, 8, collate_fn=lambda rows: torch.stack(rows) + chance.random())
    with durable(runs.url, "run", {"model": nn.Linear(6, 1)}) as run, suppress(OSError):
        bar = tqdm(run.batches(loader))
        for number, _ in enumerate(bar):
            if number == 2:
                raise OSError
    for words in ("A count of run.batches", "another batch under the same seed", "for good at step 3"):
        assert words in caplog.text


@pytest.mark.parametrize("epoch", [0, 1])
@pytest.mark.parametrize("place", ["last batch", "validation"])
def test_an_error_that_is_caught_at_the_end_of_an_epoch_is_named(runs, caplog, epoch, place):
    def fail(*now):
        if now == (epoch, place):
            raise OSError

    with durable(runs.url, "run", {"model": nn.Linear(6, 1)}) as run, suppress(OSError):
        for number in run.epochs(2):
            for _ in run.batches(shuffled()):
                fail(number, "last batch" if run.batch == 3 else "earlier batch")
            fail(number, "validation")
    assert f"for good at step {4 * (epoch + 1)}" in caplog.text


@pytest.mark.parametrize("fails", [False, True])
def test_one_pass_is_named_only_if_it_is_left(runs, caplog, fails):
    with durable(runs.url, "run", {"model": nn.Linear(6, 1)}) as run:
        with suppress(OSError):
            for _ in run.batches(shuffled()):
                if fails and run.batch == 3:
                    raise OSError
        run.log({"valid/loss": 2})
    assert ("for good" in caplog.text) == fails
    assert history(runs / "run")[-1] == {"step": 4, "valid/loss": 2}
    assert result(runs / "run")["status"] == "finished"


@pytest.mark.parametrize(
    ("for_epoch", "epochs", "is_named"),
    [
        (lambda lasting: lasting, 2, True),
        (lambda lasting: islice(lasting, 2), 2, True),
        (lambda lasting: (next(lasting) for _ in range(2)), 2, True),
        (lambda lasting: islice(lasting, 2), 1, False),
        (lambda lasting: islice(cycle(shuffled()), 2), 2, False),
    ],
)
def test_an_iterator_that_outlasts_an_epoch_is_named(runs, caplog, for_epoch, epochs, is_named):
    lasting = cycle(shuffled())
    with durable(runs.url, "run", {"model": nn.Linear(6, 1)}) as run:
        for _ in run.epochs(epochs):
            for _ in run.batches(for_epoch(lasting)):
                assert ("made before the loop" in caplog.text) == is_named
                if run.batch == 1:
                    break
    assert result(runs / "run")["step"] == 2 * epochs


class KeptChance:
    def __init__(self, chance):
        self.chance = chance

    def state_dict(self):
        return {"state": self.chance.getstate()}

    def load_state_dict(self, state):
        self.chance.setstate(state["state"])


def test_the_generators_that_a_loop_draws_from_are_named(runs, caplog):
    own, kept, old, mixing = random.Random(0), random.Random(0), np.random.RandomState(0), torch.Generator()
    shuffling = torch.Generator()
    with durable(runs.url, "run", {"model": nn.Linear(6, 1), "kept": KeptChance(kept)}) as run:
        for _ in run.batches(DataLoader(ROWS, 44, shuffle=True, generator=shuffling)):
            run.log({"mixed": CHANCE.random() + own.random() + kept.random() + old.rand()})
            run.log({"noise": torch.rand(1, generator=mixing)})
    [named] = re.findall("The loop draws from (.*), which", caplog.text)
    assert sorted(named.split(" and ")) == ["CHANCE", "mixing", "old", "own"]


def test_a_metric_named_step_does_not_replace_the_rows_own(runs):
    small(runs.url, "run", shuffled, epochs=1, after=lambda epoch, run: run.log({"step": 99}))
    assert [row["step"] for row in history(runs / "run")] == [1, 2, 3, 4]
