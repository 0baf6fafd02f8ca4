import pytest

from devtools.exported import Exports, as_text, assert_same, load_mlflow


@pytest.fixture
def exports(cli, tmp_path, flights):
    flights[::10].to_csv(tmp_path / "flights.csv", index=False)
    # Training has no gaps in `distance`, and LightGBM takes a later one as 0.
    flights[1::20].assign(distance=lambda rows: rows.distance.mask(rows.day < 9)).to_csv(
        tmp_path / "new.csv", index=False
    )
    return Exports(cli, tmp_path)


def slow(label, params):
    return pytest.param(label, params, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("label", "params"),
    [
        ("late", ["sigmoid=0.7"]),
        ("origin", []),
        ("sched_arr_time", []),
        slow("sched_arr_time", ["objective=poisson"]),
        slow("sched_arr_time", ["reg_sqrt=true"]),
        slow("origin", ["objective=multiclassova"]),
    ],
)
def test_both_forms_match_predict(exports, tmp_path, label, params):
    settings = [f"trainer.params.{param}" for param in params]
    model = exports.train("flights.csv", "trainer=lightgbm", f"data.label={label}", *settings)
    exports.assert_both_match(model, tmp_path / "new.csv")


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [["data.label=late", "data.group=dest"], ["data.label=origin", "trainer.objective.type=focal"]]
)
def test_ranking_and_an_own_objective(exports, tmp_path, settings):
    exports.assert_both_match(exports.train("flights.csv", "trainer=lightgbm", *settings), tmp_path / "new.csv")


@pytest.mark.parametrize("param", ["zero_as_missing", "linear_tree"])
def test_what_onnx_cannot_express_has_the_mlflow_form(exports, tmp_path, param):
    model = exports.train("flights.csv", "trainer=lightgbm", "data.label=late", f"trainer.params.{param}=true")
    assert param in exports.refusal(model, "onnx")
    found = load_mlflow(exports.export(model, "mlflow")).predict(as_text(tmp_path / "new.csv"))
    assert_same(found, exports.predict(model, "new.csv"))


def test_a_split_between_negative_numbers_and_zero(exports, tmp_path):
    rows = (f"{x},{int(x < 0)}\n" for x in [*range(-50, 50), 0, 1e-36, -1e-36, -1e-35] * 3)
    (tmp_path / "signed.csv").write_text("x,y\n" + "".join(rows))
    model = exports.train("signed.csv", "trainer=lightgbm", "data.label=y")
    exports.assert_both_match(model, tmp_path / "signed.csv")
