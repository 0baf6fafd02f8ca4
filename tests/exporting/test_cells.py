"""Both exported forms read each cell as `task=predict` does. The features are compared, so no tree can hide a fault."""

from collections import Counter
from datetime import date
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest

from devtools.exported import as_text, assert_same, load_mlflow
from framework import ConfigError
from framework.data.conventions import FORMAT_1, Conventions
from framework.data.dates import DateStyle
from framework.data.schema import Schema
from framework.models.exporting import mlflow_folder, rules
from framework.models.exporting.graph import Graph
from framework.models.exporting.onnx_features import add_features
from framework.models.exporting.standalone.reading import Reader

ZONES = [None, "UTC", "+05:30", "America/New_York", "Australia/Lord_Howe"]


def schema_of(known=None, style=None, conventions=None, **settings):
    """The schema of one column, `x`, which has these categories, or dates in this style, or else numbers."""
    conventions = conventions or Conventions(dates={"x": style} if style else {}, **settings)
    categories = {"x": known} if known else {}
    return Schema("regression", None, (), ["x"], categories, dates=["x"] if style else [], conventions=conventions)


def by_predict(schema, cells):
    return schema.encode(pa.table(pd.DataFrame({"x": cells})), Counter())


def by_onnx(schema, cells):
    graph = Graph()
    features = add_features(graph, schema)
    for position in range(len(schema.features)):
        graph.output(f"feature {position}", graph.pick(features, position), np.float32)
    return np.column_stack(onnxruntime.InferenceSession(graph.serialized()).run(None, {"x": cells[:, None]}))


def by_mlflow(schema, cells):
    model = SimpleNamespace(schema=schema, classes=(), problem="regression", threshold=None, id=None)
    recipe = mlflow_folder._recipe(model)
    return np.column_stack(Reader(**recipe["spelling"]).features("x", pd.Series(cells), recipe["columns"]["x"]))


@pytest.mark.parametrize("read", [by_onnx, by_mlflow])
def test_categories(read):
    schema = schema_of(["NA", "New York", "Zürich", "3", "1.5", "007", "?", "-9"], missing=["?", "-9.0"])
    cells = ["NA", " NA ", "New York", "  New York ", "New", "Zu\u0308rich", "3", "3.0", "3.00", "1.50", "007", "7"]
    cells = np.array([*cells, "?", "-9", "", "  ", "null", "unseen"], object)
    expected = [0, np.nan, 1, 1, np.nan, 2, 3, 3, 3, 4, 5, *[np.nan] * 7]
    np.testing.assert_array_equal(by_predict(schema, cells)[:, 0], expected)
    np.testing.assert_array_equal(read(schema, cells)[:, 0], expected)


@pytest.mark.parametrize("read", [by_onnx, by_mlflow])
def test_missing_numbers(read):
    schema = schema_of(missing=["-999", "0.1", "n.a."])
    cells = np.array([-999, 0.1, 0.2, 0, np.nan], np.float32)
    np.testing.assert_array_equal(read(schema, cells)[:, 0], np.float32([np.nan, np.nan, 0.2, 0, np.nan]))


@pytest.mark.parametrize("zone", ZONES)
def test_seconds_in_the_graph(zone):
    schema = schema_of(style=DateStyle(zone=zone), missing=["1900-01-01"])
    changes = np.array(rules.zone_table(zone or "UTC")[0])
    days = np.arange(-26_000, 50_000) * 86400 + np.random.default_rng(0).integers(0, 86400, 76_000)
    sentinel = pd.Timestamp("1900-01-01", tz=zone).timestamp()
    seconds = np.concatenate([days, changes, changes - 1, [sentinel, 253_402_214_400, np.nan]])
    column = pa.array(seconds, from_pandas=True).cast(pa.int64()).cast(pa.timestamp("s", zone))
    expected = schema.encode(pa.table({"x": column}), Counter())
    assert np.isnan(expected[:, 0]).sum() == 2
    np.testing.assert_array_equal(by_onnx(schema, seconds), expected)


def test_the_graph_refuses_times_on_several_clocks():
    with pytest.raises(ConfigError, match=r"'x' had times with several offsets.*data.timezone"):
        by_onnx(schema_of(style=DateStyle(offsets=["+01:00", "+02:00"])), np.zeros(1))


@pytest.mark.parametrize("zone", ZONES)
def test_dates_in_a_frame(zone):
    schema = schema_of(style=DateStyle(day_first=True, zone=zone), missing=["1900-01-01", "never"])
    year = pd.Series(pd.date_range("2021-01-01", "2022-01-01", freq="20min"))  # with its skipped and repeated hours
    spelled = ["03.09.2024", "25/03/2024 2:30 pm", "12 Jan 2024", "2024-03-10T02:30:00.5", "2024-09-03 14:30-04:00"]
    spelled += ["2024-09-03T14:30:00Z", "01.01.1900", "never", "", None]
    zoned = year.dt.tz_localize("UTC").dt.tz_convert("Europe/Paris")
    for cells in [
        year.mask(year.index < 5),
        zoned,
        zoned[::97].astype(str),
        spelled,
        [date(2024, 2, 29), None],
        [None],
    ]:
        np.testing.assert_array_equal(by_mlflow(schema, cells), by_predict(schema, cells))


@pytest.mark.parametrize(
    ("schema", "cells"),
    [
        (schema_of(missing=["-999", "?"]), ["1.5", " 2 ", "-1e3", ".5", "-999.0", "?", "NA", "", None]),
        (schema_of(conventions=Conventions(**vars(FORMAT_1) | {"missing": ["-999"]})), ["-999", "-999.0"]),
        (schema_of(decimal=","), ["1,5", "1,234", "7"]),
        (schema_of(decimal=","), [Decimal("1.234"), None]),
        (schema_of(found_decimal=","), ["1,234", "1.234"]),
        (schema_of(), ["Yes", "no", "TRUE", None]),
        (schema_of(), [True, None, False]),
        (schema_of(), pd.array([1, None], "Int64")),
        (schema_of(missing=["0.1"]), pd.array([0.1, 0.2, None], "Float32")),
        (schema_of(), pd.Categorical([3, None, 5])),
        (schema_of(["3", "1.1", "a"]), [3.0, 1.1, np.nan, 8]),
        (schema_of(["3", "1.1", "a"]), np.float32([3, 1.1])),
        (schema_of(["false", "true"]), [True, False]),
        (schema_of(["a", "b"]), pd.Categorical(["b", None, "c"], ["c", "b"])),
        (schema_of(["a", "b"]), [np.nan]),
        (schema_of(style=DateStyle()), [np.nan]),
    ],
)
def test_other_cells_in_a_frame(schema, cells):
    np.testing.assert_array_equal(by_mlflow(schema, cells), by_predict(schema, cells))


@pytest.mark.parametrize(
    ("schema", "cells", "message"),
    [
        (schema_of(), ["1,234"], "also '1,234'"),
        (schema_of(), ["12%"], "also '12%'"),
        (schema_of(decimal=","), ["1.234"], "also '1.234'"),
        (schema_of(), [np.inf], "infinite"),
        (schema_of(), [1e300], "too large"),
        (schema_of(["007", "008"]), [7], "such as '007'"),
        (schema_of(["1.1", "1.10"]), [1.1], "such as '1.10'"),
        (schema_of(["False", "True"]), [True], "such as 'True'"),
        (schema_of(["2024-01-01"]), pd.to_datetime(["2024-01-01"]), "as text"),
        (schema_of(style=DateStyle(day_first=True)), ["03/25/2024"], "also '03/25/2024'"),
        (schema_of(style=DateStyle()), ["01/02/2024"], "day or the month first"),
        (schema_of(style=DateStyle()), [1_700_000_000], "holds dates"),
    ],
)
def test_a_cell_that_might_be_misread_is_refused(schema, cells, message):
    with pytest.raises(ConfigError, match=message):
        by_mlflow(schema, cells)


def test_a_category_that_pandas_may_have_dropped_gets_a_warning(caplog):
    by_mlflow(schema_of(["None", "Gravel"]), ["Gravel", "None", None])
    assert not caplog.text
    by_mlflow(schema_of(["None", "Gravel"]), ["Gravel", None])
    assert "keep_default_na=False" in caplog.text


def test_the_columns_of_a_frame(exports, trips, tmp_path):
    rows = pd.read_csv(trips).rename_axis("key").reset_index()
    rows.to_csv(tmp_path / "keyed.csv", index=False)
    model = exports.train("keyed.csv", "data.label=origin", "data.id=key")
    loaded = load_mlflow(exports.export(model, "mlflow"))
    expected = exports.predict(model, "keyed.csv").astype({"key": int})
    assert_same(loaded.predict(rows.iloc[::-3, ::-1].rename(columns={"wind_gust": "Wind Gust"})), expected[::-3])
    assert_same(loaded.predict(rows.drop(columns="key")[:3].to_dict("records")), expected.drop(columns="key")[:3])
    assert list(loaded.predict(as_text(tmp_path / "keyed.csv")[:0])) == list(expected)
    with pytest.raises(Exception, match="one column for each of 'dest'"):
        loaded.predict(rows.drop(columns="dest"))
