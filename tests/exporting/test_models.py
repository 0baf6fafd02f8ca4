"""Each kind of model predicts in both exported forms as it does in `task=predict`."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import xgboost

from devtools.exported import as_text, assert_same, load_mlflow, run_onnx

DATA = Path(__file__).parents[1] / "data"
LATE = ["data.label=late", "data.drop=[fare]"]
ORIGIN = ["data.label=origin"]
FARE = ["data.label=fare"]


def objective(name):
    return f"trainer.params.objective={name}"


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("settings", "rtol"),
    [
        (LATE, 0),
        (ORIGIN, 0),
        ([*FARE, "trainer.rounds=70"], 0),  # fares run into the thousands, where 1e-5 is less than a float32's step
        ([*FARE, objective("count:poisson")], 1e-6),
        slow([*LATE, "trainer.params.booster=dart", "trainer.params.rate_drop=0.4"], 0),
        slow([*LATE, "data.group=dest"], 0),
        slow([*FARE, objective("reg:gamma")], 1e-6),
        slow([*FARE, objective("reg:tweedie")], 1e-6),
        slow([*FARE, objective("reg:absoluteerror")], 0),
        slow([*FARE, objective("reg:quantileerror"), "trainer.params.quantile_alpha=0.8"], 0),
        slow([*FARE, "trainer.params.booster=dart", "trainer.params.rate_drop=0.4"], 1e-6),
        slow(["data.label=share", objective("reg:logistic")], 0),
        slow([*LATE, objective("binary:logitraw")], 0),
        slow([*LATE, objective("binary:hinge")], 0),
        slow([*LATE, "trainer.objective.type=focal"], 0),
        slow([*ORIGIN, "trainer.objective.type=focal"], 0),
        slow([*ORIGIN, objective("multi:softmax")], 0),
        slow([*ORIGIN, "trainer.params.num_parallel_tree=3", "trainer.params.subsample=0.7"], 0),
        slow([*ORIGIN, "trainer.params.multi_strategy=multi_output_tree", "data.drop=[carrier,dest,manufacturer]"], 0),
        slow([*LATE, "trainer.params.max_cat_to_onehot=100"], 0),
        slow(
            [
                *LATE,
                "trainer.params.tree_method=exact",
                "trainer.params.gamma=3",
                "data.drop=[fare,origin,carrier,dest,manufacturer]",
            ],
            0,
        ),
        slow([*LATE, "model.threshold=f1"], 0),
    ],
    ids=lambda value: " ".join(value).replace("trainer.", "") if isinstance(value, list) else "",
)
def test_a_trained_model(exports, trips, settings, rtol):
    exports.assert_both_match(exports.train(trips, *settings), trips, rtol=rtol)


def test_a_given_threshold_decides(exports, trips):
    model = exports.train(trips, *LATE)
    exports.assert_both_match(model, trips, "model.threshold=0.2")
    found = run_onnx(exports.folder / "onnx", as_text(trips))
    assert found.prediction[found.probability_1.between(0.2, 0.5)].unique().tolist() == [1]


def test_a_given_missing_value_is_built_in(exports, trips):
    model = exports.train(trips, *FARE)
    usual = exports.predict(model, trips)
    exports.assert_both_match(model, trips, "data.missing=[LAX,2475]")
    assert not exports.predict(model, trips, "data.missing=[LAX,2475]").equals(usual)


def test_the_graph_takes_each_column_by_its_name(exports, trips):
    folder = exports.export(exports.train(trips, *ORIGIN, "data.drop=[dest,manufacturer,late,fare,share]"), "onnx")
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    inputs = onnxruntime.InferenceSession(folder / "model.onnx").get_inputs()
    assert {each.name: (each.type, each.shape) for each in inputs} == {
        "carrier": ("tensor(string)", ["rows", 1]),
        "distance": ("tensor(float)", ["rows", 1]),
        "wind_gust": ("tensor(float)", ["rows", 1]),
        "when": ("tensor(double)", ["rows", 1]),
    }
    blank = pd.DataFrame({"carrier": [""], "distance": [None], "wind_gust": [None], "when": [None]})
    blank.assign(id=1).to_csv(exports.folder / "blank.csv", index=False)
    assert_same(run_onnx(folder, blank), exports.predict("runs/a", "blank.csv"))
    assert run_onnx(folder, blank[:0]).shape == (0, 4)


@pytest.mark.slow
def test_thousands_of_categories_keep_the_graph_small(exports, tmp_path):
    random = np.random.default_rng(0)
    shops = random.integers(0, 3000, 12_000)
    rows = pd.DataFrame({"shop": [f"s{shop}" for shop in shops], "y": random.normal(size=3000)[shops]})
    rows.to_csv(tmp_path / "shops.csv", index=False)
    exports.assert_both_match(exports.train("shops.csv", "data.label=y"), tmp_path / "shops.csv")
    assert (tmp_path / "onnx/model.onnx").stat().st_size < 500_000


@pytest.mark.parametrize("name", ["model.json", "booster.bin"])
def test_a_plain_xgboost_file_with_several_outputs(exports, trips, tmp_path, name):
    rows = pd.read_csv(trips)
    features = rows[["distance", "wind_gust", "dest"]].astype({"dest": "category"})
    params = {"objective": "reg:quantileerror", "quantile_alpha": [0.45, 0.5, 0.55]}
    booster = xgboost.train(params, xgboost.DMatrix(features, rows.fare, enable_categorical=True), 5)
    (tmp_path / name).write_bytes(booster.save_raw("json" if name.endswith("json") else "ubj"))
    exports.assert_both_match(name, trips)


def test_features_without_names_are_one_matrix(exports, tmp_path):
    random = np.random.default_rng(0)
    matrix = np.column_stack([random.normal(size=300), random.integers(0, 9, 300)]).astype(np.float32)
    labels = matrix[:, 0] + matrix[:, 1] % 2 > 0.5
    data = xgboost.DMatrix(matrix, labels, feature_types=["q", "c"], enable_categorical=True)
    xgboost.train({"objective": "binary:logistic"}, data, 5).save_model(tmp_path / "model.ubj")
    matrix[:50, 1] += 0.5
    matrix[50:60] = np.nan
    pd.DataFrame(matrix, columns=["a", "b"]).to_parquet(tmp_path / "rows.parquet")
    expected = exports.predict("model.ubj", "rows.parquet")
    session = onnxruntime.InferenceSession(exports.export("model.ubj", "onnx") / "model.onnx")
    assert_same(pd.DataFrame(dict(zip(expected, session.run(None, {"features": matrix}), strict=True))), expected)
    assert_same(load_mlflow(exports.export("model.ubj", "mlflow")).predict(matrix), expected)


def test_a_model_of_format_1(exports, penguins):
    exports.assert_both_match(DATA / "format-1/runs/finished", penguins)


@pytest.mark.parametrize(
    "run", ["format-1-visits/unbroken/visits-514e7591", "format-2-visits/unbroken/visits-4f824d4e"]
)
def test_the_rules_of_earlier_formats(exports, run):
    found = load_mlflow(exports.export(DATA / run, "mlflow")).predict(as_text(DATA / "visits.csv"))
    assert_same(found, exports.predict(DATA / run, DATA / "visits.csv"))


@pytest.mark.slow
def test_a_linear_model_has_only_the_mlflow_form(exports, trips):
    model = exports.train(
        trips, *LATE, "trainer.params.booster=gblinear", "data.drop=[fare,origin,carrier,dest,manufacturer,when]"
    )
    assert "booster=gblinear" in exports.refusal(model, "onnx")
    assert_same(load_mlflow(exports.export(model, "mlflow")).predict(pd.read_csv(trips)), exports.predict(model, trips))


@pytest.mark.parametrize("to", ["onnx", "mlflow"])
def test_transforms_and_other_models_are_refused(exports, trips, tmp_path, to):
    (tmp_path / "doubling.py").write_text(
        "import pyarrow.compute as pc\nfrom framework import TRANSFORMS, Transform\n"
        f"@TRANSFORMS.register_module('doubled_{to}')\nclass Doubled(Transform):\n"
        "    def __call__(self, rows):\n"
        "        return rows.append_column('twice', pc.multiply(rows['distance'], 2))\n"
    )
    (tmp_path / "doubling.py").rename(tmp_path / f"doubling_{to}.py")
    model = exports.train(trips, *LATE, f"custom_imports=[doubling_{to}]", f"data.transforms=[{{type:doubled_{to}}}]")
    assert f"data.transforms (doubled_{to})" in exports.refusal(model, to)
    assert "Cannot export" in exports.refusal(DATA / "format-1-folder/saved", to)


def test_a_wrong_conversion_is_refused(exports, trips, monkeypatch):
    model = exports.train(trips, *FARE, objective("count:poisson"))
    monkeypatch.setattr("framework.trainers.xgboost.forest._LINKS", {"count:poisson": "identity"})
    assert "ONNX does not reproduce this model" in exports.refusal(model, "onnx")


def test_a_column_named_like_an_output_is_refused(exports, trips, tmp_path):
    pd.read_csv(trips).rename(columns={"share": "prediction"}).to_csv(tmp_path / "stacked.csv", index=False)
    assert "output called 'prediction'" in exports.refusal(exports.train("stacked.csv", *LATE), "onnx")
