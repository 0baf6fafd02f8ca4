"""No file or setting of a user's is ignored without a word."""

import pytest
import yaml

from framework import GATES, ConfigError, Gate
from framework.config import Composer
from framework.config.files import read
from framework.config.job import build_job
from framework.config.sources import BUILT_IN

OWN = "data: {train: mine.csv}\ntrainer: {rounds: 7}\n"
COPY = (BUILT_IN / "config.yaml").read_text().replace("train: null ", "train: mine.csv ") + "trainer: {rounds: 7}\n"


@pytest.fixture
def shown(cli, tmp_path):
    """Writes files under `mine`, and prints the settings."""

    def shown(files, *arguments, code=0):
        for name, text in files.items():
            (tmp_path / "mine" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "mine" / name).write_text(text)
        return cli("--config-dir", "mine", "--cfg", "job", *arguments, code=code)

    return shown


@pytest.mark.parametrize(
    ("files", "flags"),
    [
        ({"config.yaml": OWN}, []),
        ({"config.yml": OWN}, []),
        ({"config.yaml": f"defaults: [config, _self_]\n{OWN}"}, []),
        ({"config.yaml": f"defaults: [_self_, /config]\n{OWN}"}, []),
        ({"config.yaml": f"defaults: [retention: best, _self_]\n{OWN}"}, []),
        ({"config.yaml": "defaults: [common]", "common.yaml": OWN}, []),
        ({"config.yaml": COPY}, []),
        ({"late.yml": OWN}, ["-cn", "late.yml"]),
        ({"config.yaml": OWN, "late.yaml": "defaults: [config, _self_]"}, ["-cn", "late"]),
        ({"experiment/late.yml": f"# @package _global_\n{OWN}"}, ["+experiment=late"]),
    ],
)
def test_the_users_file_is_used(shown, files, flags):
    done = shown(files, *flags, "storage=local")
    settings = yaml.safe_load(done.out)
    assert (settings["data"]["train"], settings["trainer"]["rounds"]) == ("mine.csv", 7)
    assert "checkpoint" in settings["hooks"]
    assert "Warning" not in done.err


def test_it_trains(cli, runs, tmp_path, penguins):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/config.yaml").write_text(f"data: {{train: {penguins}, label: sex}}\ntrainer: {{rounds: 2}}")
    assert "Label: sex" in cli("--config-dir", "mine", "run.name=a").err


@pytest.mark.parametrize("form", ["partial", "printed"])
def test_the_command_line_wins_over_it(cli, shown, form):
    text = f"{OWN}retention: {{keep_last: 9}}"
    if form == "printed":
        text = cli("--cfg", "job", "data.train=mine.csv", "~hooks.report").out
    settings = yaml.safe_load(shown({"config.yaml": text}, "trainer=mmcv", "retention=all", "task=status").out)
    assert (settings["trainer"]["type"], settings["task"]["type"]) == ("mmcv", "status")
    assert "rounds" not in settings["trainer"]
    assert settings["retention"] == {"type": "rules", "keep_all": True}
    assert settings["data"]["train"] == "mine.csv"
    assert ("report" in settings["hooks"]) == (form == "partial")


@pytest.mark.parametrize(
    ("files", "flags", "expected"),
    [
        ({"config.yaml": OWN, "config.yml": "run: {name: a}"}, [], "defined twice"),
        ({"a.yaml": OWN, "b/a.yaml": "run: {name: a}"}, ["-cd", "mine/b", "-cn", "a"], "defined twice"),
        ({"trainer/xgboost.yml": "type: xgboost"}, [], "trainer=xgboost is defined twice"),
        ({"task/defaults/incremental_xgboost.yaml": OWN}, ["task=incremental"], "defined twice"),
        ({"config.yaml": "vars: {1: a, 1: b}"}, [], "line 1: found duplicate key 1"),
        ({"config.yaml": f"{OWN}data: {{label: a}}"}, [], "line 3: found duplicate key data"),
        ({"config.yaml": "trainer.rounds=7"}, [], "holds a single value"),
        ({"config.yaml": "[a]"}, [], "must hold settings"),
    ],
)
def test_a_refusal(shown, files, flags, expected):
    assert expected in shown(files, *flags, code=2).err


@pytest.mark.parametrize(
    ("files", "arguments", "expected"),
    [
        ({"train.yaml": OWN}, "", "add --config-name train.yaml"),
        ({"a.yaml": f"defaults: [_self_, config]\n{OWN}"}, "-cn a", "Put _self_ last"),
        ({"config.yaml": "hydra: {job: {chdir: true}}"}, "", "no effect: hydra.job.chdir"),
        ({"config.yaml": "hydra: {sweeper: {params: {data.seed: '1,2'}}}"}, "", "hydra.sweeper.params needs -m"),
        ({"config.yaml": ""}, "hydra.sweep.dir=out", "no effect: hydra.sweep.dir"),
        ({"config.yaml": ""}, "trainer.rounds=1 +trainer.rounds=2", "only the last value counts: trainer.rounds"),
        ({"config.yaml": ""}, "miner=ibt", "task=train does not use these settings: miner"),
        ({"config.yaml": ""}, "model.name=a", "without publishing=<option>: model.name"),
        ({"config.yaml": ""}, "task=predict data.train=a.csv", "task=predict does not use these settings: data.train"),
    ],
)
def test_a_warning(shown, files, arguments, expected):
    assert expected in shown(files, *arguments.split()).err


def test_settings_that_are_used_get_no_warning(cli):
    assert not cli("--cfg", "job", "+experiment=depth_sweep", "publishing=registry", "model.name=a", "miner=none").err


def test_a_gates_null_counts(cli, monkeypatch):
    class Margin(Gate):
        def __init__(self, margin: float | None = 0.1, tries: int = 3):
            self.values = margin, tries

    Margin.__abstractmethods__ = frozenset()
    monkeypatch.setattr(GATES, "_module_dict", {"margin": Margin})
    config = Composer().settings({"gate.type": "margin", "gate.margin": None, "gate.tries": None})
    assert build_job(config).gate.values == (None, 3)
    assert "Did you mean 'conditions'?" in cli("gate.conditons=null", code=2).err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_a_short_file_in_any_usual_encoding(tmp_path, encoding):
    for word in ("Århus", "5€", "Crème", "Tromsø", "20°C"):
        (tmp_path / "a.yaml").write_text(f"label: {word}\n", encoding=encoding)
        assert read(tmp_path / "a.yaml") == {"label": word}


def test_a_comment_in_another_code_page_does_no_harm(tmp_path):
    (tmp_path / "a.yaml").write_text("# 設定、学習\nrounds: 7\n", encoding="shift_jis")
    assert read(tmp_path / "a.yaml") == {"rounds": 7}


def test_a_utf_16_file_that_is_cut_short_is_refused(tmp_path):
    (tmp_path / "a.yaml").write_bytes("label: late".encode("utf-16")[:-1])
    with pytest.raises(ConfigError, match="Save it as UTF-8"):
        read(tmp_path / "a.yaml")
