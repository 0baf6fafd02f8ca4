"""`preset=good` changes the defaults, and loses to everything that a user sets."""

import re

import pytest
import yaml

import framework
from devtools.stored import read
from framework import ConfigError
from framework.config import Composer
from framework.config.sources import BUILT_IN

GLOBAL = "# @package _global_\n"
OWN = "trainer: {rounds: 7, params: {eta: 0.5}}\n"
PATIENT = f"{OWN}hooks: {{early_stopping: {{patience: 3}}}}\n"
COPY = (BUILT_IN / "config.yaml").read_text()
COPY_WITHOUT_THE_GROUP = re.sub(r"(?m)^  - .*preset.*\n", "", COPY)
GOOD = Composer().settings({"preset": "good"})


@pytest.fixture
def composed(tmp_path):
    """Writes a user's files, and returns the settings of one job."""

    def composed(files, *arguments):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        [job], _ = Composer([str(tmp_path)]).jobs(arguments, False)
        return job.config

    return composed


def patience(settings):
    return settings["hooks"]["early_stopping"]["patience"]


@pytest.mark.parametrize("arguments", [[], ["preset=none"], ["preset=null"]])
def test_without_it_the_trainer_has_its_defaults(composed, arguments):
    settings = composed({}, *arguments)
    assert settings["trainer"] == yaml.safe_load((BUILT_IN / "trainer/xgboost.yaml").read_text())
    assert patience(settings) is None


def test_it_only_sets_other_keys():
    assert "preset" not in GOOD
    assert GOOD["data"]["identifiers"] == "drop"
    assert patience(GOOD) < GOOD["trainer"]["rounds"]


def test_dask_has_the_same_values(composed):
    trainer = composed({}, "preset=good", "trainer=xgboost_dask")["trainer"]
    assert trainer.items() >= (GOOD["trainer"] | {"type": "xgboost_dask"}).items()


@pytest.mark.parametrize(
    ("files", "arguments"),
    [
        ({}, ["trainer.rounds=7", "trainer.params.eta=0.5", "hooks.early_stopping.patience=3", "preset=good"]),
        ({"config.yaml": PATIENT}, ["preset=good"]),
        ({"config.yaml": f"defaults: [preset: good]\n{PATIENT}"}, []),
        ({"config.yaml": f"defaults: [preset: good]\n{PATIENT}"}, ["trainer=xgboost"]),
        ({"config.yaml": COPY.replace("patience: null", "patience: 3") + OWN}, ["preset=good"]),
        ({"experiment/a.yaml": GLOBAL + PATIENT}, ["+experiment=a", "preset=good"]),
        ({"experiment/a.yaml": f"{GLOBAL}defaults: [override /preset: good]\n{PATIENT}"}, ["+experiment=a"]),
    ],
)
def test_a_users_settings_win(composed, files, arguments):
    settings = composed(files, *arguments)
    assert settings["trainer"] == GOOD["trainer"] | {"rounds": 7, "params": GOOD["trainer"]["params"] | {"eta": 0.5}}
    assert (patience(settings), settings["data"]["identifiers"]) == (3, "drop")


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        (COPY, ["preset=good"]),
        (COPY.replace("preset: none", "preset: good"), []),
        (COPY_WITHOUT_THE_GROUP, ["preset=good"]),
    ],
    ids=["on the command line", "in the copy", "a copy without the group"],
)
def test_a_copy_of_the_defaults_does_not_undo_it(composed, text, arguments):
    assert composed({"config.yaml": text}, *arguments) == GOOD


def test_the_command_line_turns_it_off(composed):
    assert composed({"config.yaml": "defaults: [preset: good]"}, "preset=none") == Composer().settings({})


def test_a_file_that_fixes_every_setting_is_refused(composed):
    with pytest.raises(ConfigError, match="your settings file replaces them"):
        composed({"config.yaml": yaml.safe_dump(Composer().settings({}))}, "preset=good")


def test_a_preset_of_ones_own_may_suit_any_trainer(composed):
    files = {"preset/mine.yaml": f"{GLOBAL}trainer: {{epochs: 7}}"}
    assert composed(files, "+preset=mine", "trainer=mmcv")["trainer"]["epochs"] == 7


def test_a_trainer_option_of_ones_own_can_borrow_values(composed):
    files = {
        "trainer/mine.yaml": "type: xgboost",
        "preset/trainers/good_mine.yaml": f"{GLOBAL}defaults: [good_xgboost]",
        "config.yaml": "defaults: [preset: good]",
    }
    assert composed(files, "trainer=mine")["trainer"]["params"] == GOOD["trainer"]["params"]


def test_a_sweep():
    jobs, _ = Composer().jobs(["preset=none,good"], True)
    assert [job.config for job in jobs] == [Composer().settings({}), GOOD]


def test_the_incremental_loop_keeps_its_few_shallow_trees(composed):
    plain, good = (composed({}, "task=incremental", f"preset={name}")["trainer"] for name in ("none", "good"))
    assert (good["rounds"], good["params"]) == (plain["rounds"], GOOD["trainer"]["params"] | plain["params"])


def test_script_mode_refuses_it(tmp_path):
    from framework.embedded.xgboost import train
    from framework.trainers.xgboost.library import xgboost

    rows = xgboost.DMatrix([[0], [1]], [0, 1])
    with pytest.raises(ConfigError, match="preset sets data"):
        train({}, rows, 2, storage_url=str(tmp_path), run_name="a", settings={"preset": "good"})


def test_help_lists_it(cli):
    assert "preset: good, none" in cli("--help").out


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("trainer=mmcv", "preset=good has no values for the trainer mmcv"),
        ("trainer.type=mmcv", "preset=good has no values for the trainer mmcv"),
        ("trainer.type=xgboost_dask", "Set trainer=xgboost_dask"),
        ("preset=[good,none]", "preset takes one option"),
        ("data.valid_fraction=0", "data.valid_fraction"),
    ],
)
def test_a_refusal(cli, runs, few_flights, argument, message):
    assert message in cli("preset=good", *few_flights, argument, code=2).err
    assert not runs.files()


def test_an_alias_wins_also_after_a_resume(cli, runs, few_flights):
    def model(name, rounds, *settings):
        cli("preset=good", *few_flights, f"run.name={name}", f"trainer.rounds={rounds}", *settings)
        return read(runs, f"{name}/model/model.ubj")

    stopped = model("alias", 3, "trainer.params.learning_rate=0.1")
    assert stopped != model("preset", 3)
    assert stopped != model("alias", 6, "trainer.params.learning_rate=0.1") == model("eta", 6, "trainer.params.eta=0.1")


@pytest.mark.parametrize(
    ("setting", "metrics"),
    [
        ("data.label=late", ["auc", "logloss"]),
        ("data.label=origin", ["auc", "mlogloss"]),
        ("data.label=distance", ["rmse"]),
        ("data.group=day", ["ndcg@32"]),
    ],
)
def test_each_problem(cli, few_flights, setting, metrics):
    done = cli("preset=good", *few_flights, setting, "trainer.rounds=3", "task.format=json")
    assert list(done.json["metrics"]) == [f"valid/{name}" for name in metrics]


def test_libsvm(cli, tmp_path):
    (tmp_path / "a.libsvm").write_text("".join(f"{row % 2} 0:{row} 1:{row % 4}\n" for row in range(200)))
    done = cli("preset=good", "data.train=a.libsvm", "trainer.rounds=3", "task.format=json")
    assert list(done.json["metrics"]) == ["valid/auc", "valid/logloss"]


@pytest.mark.slow
@pytest.mark.parametrize("trainer", ["xgboost", "xgboost_dask"])
def test_it_stops_on_the_loss_with_a_better_model(cli, flights, few_flights, trainer):
    def loss(preset):
        done = cli(f"preset={preset}", f"trainer={trainer}", *few_flights, "task.format=json")
        assert ("valid/logloss has stopped improving" in done.err) == (preset == "good")
        return framework.load(done.json["url"]).evaluate(flights[5::10])["metrics"]["logloss"]

    assert loss("good") < 0.9 * loss("none")
