"""What makes a run the same when a program builds its Runner from objects."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest
import torch
from mmcv.transforms import RandomFlip
from mmengine.dataset import RepeatDataset, pseudo_collate
from mmengine.model import BaseModel
from mmengine.runner import Runner
from torch import nn
from torch.utils.data import BatchSampler, DataLoader, Dataset, SubsetRandomSampler

from framework.core.errors import ConfigError
from framework.embedded.mmengine import DurableHook

pytestmark = pytest.mark.filterwarnings("ignore:.*instance named of")


class Net(BaseModel):
    def __init__(self, part=None, scale=1):
        super().__init__()
        self.line, self.part, self._scale = nn.Linear(1, 1), part, scale

    def forward(self, x, mode):
        return {"loss": self.line(torch.stack(x)).sum() * self._scale}


class Rows(Dataset):
    def __init__(self, rows=range(8), place=None, **others):
        self._rows, self.place, self.reads = list(rows), place, 0
        vars(self).update(others)

    def __len__(self):
        return len(self._rows)

    def __getitem__(self, index):
        self.reads += bool(self.place)
        return {"x": torch.tensor([float(self._rows[index])])}


class Shifted(BatchSampler):
    def __init__(self, first):
        super().__init__(range(2), 2, drop_last=False)
        self.first = first

    def __iter__(self):
        yield [self.first, self.first + 1]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(model=None, data=None, epochs=1, **loader):
    runner = Runner(
        model or Net(),
        "work",
        DataLoader(data or Rows(), collate_fn=pseudo_collate, **(loader or {"batch_size": 4})),
        train_cfg={"by_epoch": True, "max_epochs": epochs},
        optim_wrapper={"optimizer": {"type": "SGD", "lr": 0.01}},
        custom_hooks=[DurableHook("runs", "a", {"hooks.report": None})],
        default_hooks={"checkpoint": None},
        log_level="ERROR",
    )
    runner.train()
    return runner.iter


CHANGES = {
    "delta=3": lambda k: {"model": Net(nn.HuberLoss(delta=k + 1))},
    "label_smoothing=0.2": lambda k: {"model": Net(nn.CrossEntropyLoss(label_smoothing=k / 10))},
    "model.part.weight": lambda k: {"model": Net(nn.CrossEntropyLoss(torch.tensor([1.0, k])))},
    "num_heads=2": lambda k: {"model": Net(nn.MultiheadAttention(2, k))},
    "activation=gelu": lambda k: {
        "model": Net(nn.TransformerEncoderLayer(2, 1, 2, activation=["relu", "gelu"][k - 1]))
    },
    "model.itself._scale": lambda k: {"model": Net(scale=k)},
    "sampler.indices": lambda k: {"sampler": SubsetRandomSampler(range(k, k + 2))},
    "batch_sampler.first": lambda k: {"batch_sampler": Shifted(k)},
    "dataset._rows": lambda k: {"data": Rows(range(k, k + 8))},
    "dataset.dataset._rows": lambda k: {"data": torch.utils.data.Subset(Rows(range(k, k + 8)), [0, 1])},
}


@pytest.mark.parametrize("named", CHANGES)
def test_what_training_uses_is_compared(named):
    train(**CHANGES[named](1))
    with pytest.raises(ConfigError, match=named):
        train(**CHANGES[named](2))


def test_a_field_that_only_a_decorated_method_reads_is_compared():
    train(data=Rows(place=[RandomFlip(0.1)]))
    with pytest.raises(ConfigError, match=r"place\.0\.prob"):
        train(data=Rows(place=[RandomFlip(0.2)]))


def test_an_incidental_field_gets_a_warning_and_no_refusal(tmp_path, caplog):
    def data(number):
        (cache := tmp_path / f"cache{number}").mkdir(exist_ok=True)
        (cache / "filled").write_text(str(number))
        return Rows(
            place={"cache": str(cache), "since": 1.7e9 + number}, created=time.time() * (number - 1), host=number
        )

    train(data=data(1))
    train(data=data(1))
    assert "other values" not in caplog.text
    assert train(data=data(2), epochs=2) == 4
    [warning] = [line for line in caplog.messages if "other values" in line]
    for name in ("place.cache", "place.since", "created", "host"):
        assert f"train_dataloader.dataset.{name}" in warning


def test_a_list_of_files_counts_by_content(tmp_path):
    def data(name, content):
        (tmp_path / name).write_text(content)
        return Rows(place=[(tmp_path / name, 0)])

    train(data=data("a.txt", "1"))
    train(data=data("moved.txt", "1"))
    with pytest.raises(ConfigError, match=r"files\.train_dataloader\.dataset\.place"):
        train(data=data("a.txt", "2"))


def test_a_wrapped_data_set_of_mmengines_counts_by_its_annotations(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).with_name("mine"))
    from my_toys import Pictures

    def data(folder, names):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "list.txt").write_text(names)
        inner = Pictures("list.txt", data_root=str(tmp_path / folder), pipeline=[lambda _: {"x": torch.ones(1)}])
        inner.created = time.time()
        return RepeatDataset(inner, 2)

    train(data=data("here", "a b"))
    train(data=data("there", "a b"))
    with pytest.raises(ConfigError, match="ann_file"):
        train(data=data("here", "a c"))


def test_what_cannot_be_compared_is_named(caplog):
    with closing(sqlite3.connect(":memory:")) as connection:
        train(data=Rows(place=connection))
    assert "train_dataloader.dataset.place cannot be compared" in caplog.text
