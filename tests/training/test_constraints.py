"""Parameters about single columns mean the user's columns, and a run that continues from a model keeps its terms."""

import json

import numpy as np
import pandas as pd
import pytest

import framework

PRICE = "price [eur]"


@pytest.fixture
def train(cli, tmp_path):
    """Sales fall with the price, but not steadily, so that a model without the constraint shows rises."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=500), PRICE: random.uniform(0, 10, 500)})
    rows["Shelf Size"] = random.uniform(0, 4, 500)
    rows["y"] = 20 + rows["Shelf Size"] - rows[PRICE] + 2 * np.sin(3 * rows[PRICE])
    rows.to_csv(tmp_path / "t.csv", index=False)
    usual = ["data.train=t.csv", "data.label=y", "trainer.rounds=20", "data.valid_fraction=0"]
    return lambda name, *settings, code=0: cli(*usual, f"run.name={name}", *settings, code=code)


@pytest.fixture
def rises(runs):
    rows = pd.DataFrame({"day": "2024-06-01", PRICE: np.linspace(0, 10, 100), "Shelf Size": 2})
    return lambda name: (np.diff(framework.load(f"{runs.url}/{name}").predict(rows)["prediction"]) > 0).sum()


def experiment(tmp_path, **params):
    (tmp_path / "mine/experiment").mkdir(parents=True, exist_ok=True)
    (tmp_path / "mine/experiment/e.yaml").write_text(
        f"# @package _global_\ntrainer: {json.dumps({'params': params})}\n"
    )
    return ["--config-dir", "mine", "+experiment=e"]


@pytest.mark.parametrize(
    "spelling", ["(0,-1,0)", [0, -1], {PRICE: -1}, {"PRICE [EUR]": -1, "shelf_size": 1}, "(0,0,0,0,0,-1,0)"], ids=str
)
def test_a_monotone_constraint_reaches_its_column(train, rises, tmp_path, spelling):
    train("a", *experiment(tmp_path, monotone_constraints=spelling))
    assert rises("a") == 0


def test_an_unknown_column_is_named(train):
    err = train("a", "trainer.params.monotone_constraints.shelf_sise=1", code=2).err
    assert "no column 'shelf_sise'" in err


@pytest.mark.parametrize("groups", [[[0], [1], [2]], [["day"], [PRICE], ["shelf_size"]], "[[0],[1],[2]]"], ids=str)
def test_interaction_constraints_reach_their_columns(train, runs, tmp_path, groups):
    train("a", *experiment(tmp_path, interaction_constraints=groups))
    trees = framework.load(f"{runs.url}/a").model.booster.trees_to_dataframe().query("Feature != 'Leaf'")
    columns = trees.Feature.str[:3].groupby(trees.Tree).unique()
    assert columns.map(len).max() == 1
    assert {"pri", "She"} <= {name for used in columns for name in used}


@pytest.mark.parametrize("trainer", ["xgboost", "lightgbm"])
def test_constraints_carry_over_unless_set(train, rises, trainer):
    chosen = f"trainer={trainer}"
    train("base", chosen, "trainer.params.monotone_constraints=[0,-1,0]")
    train("kept", chosen, "trainer.base_model=base")
    train("again", chosen, "trainer.base_model=kept")
    train("dropped", chosen, "trainer.base_model=base", "trainer.params.monotone_constraints=[]")
    assert [rises(name) for name in ("base", "kept", "again")] == [0, 0, 0]
    assert rises("dropped") > 0


@pytest.mark.parametrize(
    ("trainer", "poisson", "absolute"),
    [("xgboost", "count:poisson", "reg:absoluteerror"), ("lightgbm", "poisson", "mae")],
)
def test_an_objective_on_another_scale_is_refused(train, runs, trainer, poisson, absolute):
    chosen = f"trainer={trainer}"
    train("plain", chosen)
    assert (
        "logarithm" in train("b", chosen, "trainer.base_model=plain", f"trainer.params.objective={poisson}", code=2).err
    )
    train("b", chosen, "trainer.base_model=plain", f"trainer.params.objective={absolute}")
    train("counts", chosen, f"trainer.params.objective={poisson}")
    assert f"Objective: {poisson}" in train("c", chosen, "trainer.base_model=counts").err


def test_lightgbm_keeps_the_square_root_of_its_base(train, runs, tmp_path):
    train("root", "trainer=lightgbm", "trainer.params.reg_sqrt=true")
    train("plain", "trainer=lightgbm")
    train("more", "trainer=lightgbm", "trainer.base_model=root")
    root, more = (
        framework.load(f"{runs.url}/{name}").evaluate(tmp_path / "t.csv")["metrics"]["rmse"]
        for name in ("root", "more")
    )
    assert more < root
    assert (
        "reg_sqrt"
        in train("b", "trainer=lightgbm", "trainer.base_model=plain", "trainer.params.reg_sqrt=true", code=2).err
    )


def test_lightgbm_takes_interactions_in_its_own_spelling(train, runs, tmp_path):
    for name, groups in (("text", "[0],[1,2]"), ("list", [[0], [1, 2]])):
        train(name, "trainer=lightgbm", *experiment(tmp_path, interaction_constraints=groups))
    assert runs.get("text/model/model.txt") == runs.get("list/model/model.txt") is not None
