"""`framework.train`: the command's training as a function, on rows in memory."""

import logging
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost
from pyarrow import parquet

import framework
from devtools import stored
from framework import ConfigError, FrameworkError
from framework.runs import status

SETTINGS = {"data.label": "late", "trainer.rounds": 6, "trainer.params.subsample": 0.7, "hooks.report": None}
ARGUMENTS = ["data.label=late", "trainer.rounds=6", "trainer.params.subsample=0.7", "hooks.report=null"]


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def frame(flights):
    return flights[::20].copy()


def train(data, settings=None):
    return framework.train(data, SETTINGS | (settings or {}))


def sabotaged(action, step):
    return {
        "custom_imports": "devtools.saboteur",
        "hooks.saboteur": {"type": "saboteur", "action": action, "step": step, "drained": True},
    }


def frame_files(folder):
    return list(folder.rglob("frame.parquet"))


def test_a_frame_gives_the_model_of_its_parquet_file(frame, cli, runs, tmp_path):
    frame = frame.assign(
        carrier=frame.carrier.astype("category"),
        origin=frame.origin.astype(object),
        seats=frame.seats.astype("Int64"),
        is_old=(frame.plane_year < 2000).astype("boolean").mask(frame.plane_year.isna()),
        date=pd.to_datetime(frame[["month", "day"]].assign(year=2013)).dt.tz_localize("America/New_York"),
    )
    untouched = frame.copy()
    frame.to_parquet("flights.parquet")
    cli("data.train=flights.parquet", *ARGUMENTS)
    cli("task=predict", f"task.model={runs.folders()[0]}", "task.input=flights.parquet", "task.output=out.parquet")

    model = train(frame)

    by_command, by_call = sorted(runs.folders())
    assert by_call == by_command.replace("flights-", "frame-")
    assert stored.outcome(runs / by_call) == stored.outcome(runs / by_command)
    assert isinstance(model, framework.Predictor)
    assert model.predict(frame)["probability_1"].to_pylist() == pd.read_parquet("out.parquet").probability_1.tolist()
    pd.testing.assert_frame_equal(frame, untouched)
    assert not frame_files(tmp_path)


def test_all_forms_of_the_same_rows_are_one_run(frame, runs):
    frame.to_parquet("frame.parquet", index=False)
    table = pa.Table.from_pandas(frame, preserve_index=False)
    # Polars hands over its text and its categories in these types.
    views = {"origin": pa.string_view(), "carrier": pa.dictionary(pa.uint32(), pa.string_view())}
    as_polars = table.set_column(5, "carrier", table["carrier"].dictionary_encode())
    as_polars = as_polars.cast(pa.schema((field.name, views.get(field.name, field.type)) for field in table.schema))
    forms = [as_polars, frame, frame.reset_index(drop=True), table, frame.to_dict("list"), frame.to_dict("records")]
    for data in [*forms, "frame.parquet", Path("frame.parquet")]:
        train(data)
    [name] = runs.folders()
    assert [entry.name for entry in (runs / name).files("attempts") if entry.name.startswith("2")] == []


def test_string_views_can_be_scored_and_read_from_a_file(frame):
    table = pa.Table.from_pandas(frame, preserve_index=False)
    views = table.set_column(5, "carrier", table["carrier"].cast(pa.string_view()))
    parquet.write_table(views, "views.parquet")
    assert train("views.parquet").evaluate(views) == train(frame).evaluate(frame)


def test_rows_that_are_no_table_are_refused_by_predict_too(frame):
    model = train(frame)
    cases = [
        (frame[:2].assign(carrier=["UA", 7]), "'carrier' has values of mixed types"),
        (pd.concat([frame, frame.carrier], axis=1), "two columns are named 'carrier'"),
        ({"carrier": "UA"}, "'carrier' is a str"),
        (frame.to_dict(), "is a dict. Give a list"),
        (np.zeros((2, 3)), "got ndarray"),
    ]
    for rows, cause in cases:
        with pytest.raises(ConfigError, match=cause):
            model.predict(rows)
    assert model.predict(frame.set_index("carrier")) == model.predict(frame)


def test_named_row_numbers_are_no_feature():
    rows = np.random.default_rng(0).normal(size=(50, 3))
    xgboost.train({}, xgboost.DMatrix(rows, rows[:, 0]), 2).save_model("model.ubj")
    model = framework.load("model.ubj")
    assert model.predict(pd.DataFrame(rows).rename_axis("row")) == model.predict(pd.DataFrame(rows))


def test_calls_on_frames_share_one_local_note(frame, tmp_path):
    train(frame)
    train(frame)
    assert len(list(tmp_path.glob(".framework/.plans/*"))) == 1


def test_polars(frame, runs):
    import polars

    kinds = {"carrier": polars.Categorical, "origin": polars.Enum(["LGA", "JFK", "EWR"])}
    theirs = polars.from_pandas(frame).cast(kinds)
    assert train(theirs).predict(theirs) == train(frame).predict(frame)
    assert len(runs.folders()) == 1
    with pytest.raises(ConfigError, match=r"got LazyFrame. Call its collect\(\)"):
        train(theirs.lazy())


@pytest.mark.parametrize(("name", "raised"), [("SIGINT", KeyboardInterrupt), ("SIGTERM", SystemExit)])
def test_a_signal_saves_the_run_and_another_machine_resumes_it(frame, s3, runs, tmp_path, monkeypatch, name, raised):
    handler = signal.getsignal(signal.Signals[name])
    with pytest.raises(raised) as stop:
        train(frame, {"storage": "s3", **sabotaged(name, 3)})
    [run] = s3.folders()
    assert stop.value.args == ((143,) if name == "SIGTERM" else ())
    assert stored.steps(s3 / run) == [3]
    assert signal.getsignal(signal.Signals[name]) is handler
    assert not frame_files(tmp_path)

    train(frame)
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    train(frame.copy(), {"storage": "s3"})
    assert s3.folders() == [run]
    assert b"from step 3 " in b"".join(stored.everything(s3 / run / "output").values())
    assert stored.outcome(s3 / run) == stored.outcome(runs / run)


def test_a_finished_run_is_only_loaded(frame, runs):
    first = train(frame, {"run.name": "a"})
    before = stored.everything(runs)
    shutil.rmtree(".framework")
    assert train(frame, {"run.name": "a"}).predict(frame) == first.predict(frame)
    assert stored.everything(runs) == before


def test_other_rows_are_another_run_or_are_refused(frame, runs):
    changed = frame.copy()
    changed.loc[0, "distance"] += 1
    train(frame)
    train(changed)
    assert len(runs.folders()) == 2
    train(frame, {"run.name": "a"})
    with pytest.raises(ConfigError, match=r"data\.train"):
        train(changed, {"run.name": "a"})


def test_frames_to_validate_and_test_on(frame, cli, runs):
    parts = {"train": frame[:600], "valid": frame[600:800], "test": frame[800:]}
    for name, rows in parts.items():
        rows.to_parquet(f"{name}.parquet")
    cli(*(f"data.{name}={name}.parquet" for name in parts), *ARGUMENTS, "run.name=files")
    train(parts["train"], {"data.valid": parts["valid"], "data": {"test": parts["test"]}, "run.name": "frames"})
    train("train.parquet", {"data.valid": parts["valid"], "data.test": Path("test.parquet"), "run.name": "both"})
    assert "test/logloss" in stored.result(runs / "files")["metrics"]
    assert stored.outcome(runs / "frames") == stored.outcome(runs / "both") == stored.outcome(runs / "files")


def test_the_run_tells_of_no_file_to_read_again(frame, cli, runs):
    train(frame, {"run.name": "a", "data.valid": frame[:99], "hooks.report": {"type": "report"}})
    data = status.settings(runs / "a")["data"]
    assert (data["train"], data["valid"], data["test"]) == ("(a frame in memory)", "(a frame in memory)", None)
    assert not [name for name, content in stored.everything(runs).items() if b"frame.parquet" in content]
    assert "(a frame in memory)" in cli("task=publish", "task.model=a", "publishing=registry", "model.name=m").err


def test_the_index_is_a_column_only_if_a_setting_names_it(frame, caplog):
    indexed = frame.set_axis(pd.Index([f"f{n}" for n in range(len(frame))], name="flight"))
    plain = train(frame).predict(frame)
    assert train(indexed).predict(indexed) == plain
    assert "the index 'flight' is left out" in caplog.text
    assert train(indexed, {"data.id": "flight"}).predict(indexed)["flight"].to_pylist() == list(indexed.index)


@pytest.mark.parametrize(
    ("names", "label"),
    [(range(22), 21), (pd.MultiIndex.from_product([["a"], range(22)]), "('a', '21')")],
    ids=["numbers", "levels"],
)
def test_column_names_that_are_not_text(frame, names, label):
    renamed = frame.set_axis(names, axis=1)
    whole = {"data.valid_fraction": 0}
    assert train(renamed, {"data.label": label, **whole}).predict(renamed) == train(frame, whole).predict(frame)


def test_settings_may_hold_paths_tuples_and_numpy_numbers(frame, runs, tmp_path):
    given = {"storage.url": tmp_path / "runs", "data.drop": ("day",), "trainer.params.max_depth": np.int64(2)}
    train(frame, {**given, "run.name": "a"})
    settings = status.settings(runs / "a")
    assert (settings["data"]["drop"], settings["trainer"]["params"]["max_depth"]) == (["day"], 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.assign(gate=[1, "B2", 3] * 341), "column 'gate' has values of mixed types"),
        (lambda frame: frame.assign(band=pd.cut(frame.distance, 3)), "column 'band' .* Convert it to text"),
        (lambda frame: pd.concat([frame, frame.day], axis=1), "two columns are named 'day'"),
        (lambda frame: frame.drop(columns="late"), r"no column 'late'.*\(data.train is a frame\)"),
        (lambda frame: frame[:0], "has no rows"),
        (lambda frame: pd.DataFrame(), "has no rows"),
        (lambda frame: frame.to_dict(), "column 'month' is a dict"),
        (lambda frame: {"a": [1], "late": [0, 1]}, "this dict is not a table"),
        (lambda frame: frame.to_numpy(), "got ndarray"),
        (lambda frame: None, "got None"),
        (lambda frame: "", "got ''"),
    ],
)
def test_bad_data(frame, tmp_path, change, message):
    with pytest.raises(ConfigError, match=message):
        train(change(frame))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data.train": "other.csv"}, "Remove data.train"),
        ({"data": {"train": "other.csv"}}, "Remove data.train"),
        ({"task": "cv"}, "For task=cv, run"),
        ({"task": "tune"}, "For task=tune, run"),
        ({"experiment": "depth_sweep"}, "these settings are a sweep"),
        ({"hooks.export": None}, "needs hooks.export"),
        ({"publishing": "registry"}, "Add model.name"),
        ({"data.format": "csv"}, "does not apply to a frame"),
        ({"data.valid": pd.DataFrame()}, "data.valid: the frame has no rows"),
        ({"trainer.round": 3}, "Did you mean 'rounds'"),
        ({"trainer.params.eta": object()}, "trainer.params.eta: a setting is text"),
        ({1: 2}, "The settings are a dict"),
    ],
)
def test_bad_settings(frame, tmp_path, settings, message):
    with pytest.raises(ConfigError, match=message):
        train(frame, settings)
    assert not list(tmp_path.iterdir())


def test_a_trainer_whose_models_cannot_predict_is_refused_beforehand(digits, tmp_path):
    with pytest.raises(framework.CannotScoreError, match="loads none"):
        framework.train(digits, {"trainer": "diffusers"})
    assert not list(tmp_path.iterdir())


def test_any_failure_is_a_public_error(frame, tmp_path):
    with pytest.raises(FrameworkError, match="sabotaged"):
        train(frame, sabotaged("raise", 2))
    assert not frame_files(tmp_path)


def test_the_gate_judges_a_frame_and_the_runs_own_model_is_returned(frame, caplog):
    publishing = {"publishing": "registry", "model.name": "late"}
    good = train(frame, publishing).predict(frame)
    assert "rejected" not in "".join(each.message for each in caplog.records if each.levelno == logging.WARNING)
    bad = train(frame, {**publishing, "trainer.params.eta": 5}).predict(frame)
    assert "The gate rejected models:/late/2" in caplog.text
    assert framework.load("models:/late@champion").predict(frame) == good
    assert framework.load("models:/late/2").predict(frame) == bad != good


def test_threads_keep_their_runs_and_logs_apart(frame, runs):
    def run(name, depth):
        return train(frame, {"run.name": name, "trainer.params.max_depth": depth}).predict(frame)

    names = ["thread-a", "thread-b", "thread-c"]
    with ThreadPoolExecutor(3) as pool:
        predictions = list(pool.map(run, names, [1, 2, 3]))
    assert predictions == [run(f"alone-{depth}", depth) for depth in (1, 2, 3)]
    for name in names:
        log = b"".join(stored.everything(runs / name / "output").values()).decode()
        assert [other for other in names if other in log] == [name]


def test_no_module_can_take_the_functions_name():
    """Importing `framework.train` or `framework.load` as a module would put that in the function's place."""
    modules = {path.stem for path in Path(framework.__file__).parent.iterdir()}
    assert "embedded" in modules
    assert not modules & set(framework.__all__)


def test_a_run_on_a_frame_is_reproduced_only_with_its_rows(frame, cli, runs):
    train(frame, {"run.name": "a"})
    assert "(a frame in memory)" in cli("run.from=a", "run.name=b", code=2).err
    frame.to_parquet("rows.parquet")
    cli("run.from=a", "run.name=b", "data.train=rows.parquet")
    framework.train(frame, {"run.from": "a", "run.name": "c"})
    assert stored.outcome(runs / "a") == stored.outcome(runs / "b") == stored.outcome(runs / "c")
