"""A model reads rows as its training did, in every way of predicting, with no setting repeated."""

import json

import numpy as np
import pandas as pd
import pytest

import framework

NEW_YORK = "America/New_York"
LOOP = ["task=incremental", "model.name=loop", "task.inbox=inbox", "task.settle_seconds=0", "task.format=json"]


def near(*values):
    return pytest.approx(values, abs=1)


def sensor(missing="-999", seed=0):
    """`y` is ten times `x`, and 95 where the sensor has failed."""
    values = np.random.default_rng(seed).uniform(0, 10, 400).round(2)
    rows = (f"{missing},95" if n % 5 == 0 else f"{x},{10 * x:.1f}" for n, x in enumerate(values))
    return "x,y\n" + "\n".join(rows) + "\n"


def mornings(start="2024-01-01"):
    """`y` is 100.5 from 08:00 to 10:59 in New York, in winter and in summer."""
    times = pd.Series(pd.date_range(start, periods=700, freq="11h", tz=NEW_YORK))
    return pd.DataFrame({"t": times, "y": times.dt.hour.between(8, 10) * 100 + 0.5})


def months(spelling):
    days = pd.Series(pd.date_range("2024-01-01", "2024-12-31"))
    return pd.DataFrame({"d": days.dt.strftime(spelling), "y": days.dt.month * 10.5})


def test_missing_values_are_stored(cli, fit, predict, save, runs):
    fit(save("t.csv", sensor()), "data.missing=[-999]")
    assert predict(save("n.csv", "x,k\n-999,a\n-999.0,b\n,c\n5,d\n")) == near(95, 95, 95, 50)
    assert predict(save("n.parquet", pd.DataFrame({"x": np.float32([-999, 5])}))) == near(95, 50)
    model = framework.load(f"{runs.url}/m")
    for rows in ([{"x": -999}], pd.DataFrame({"x": [-999.0]}), {"x": ["-999"]}):
        assert model.predict(rows)["prediction"].to_pylist() == near(95)
    assert model.evaluate({"x": [-999, 5], "y": [95, -999]})["rows"] == 1
    [scored] = cli("task=evaluate", "task.models=m", "task.input=t.csv", "task.format=json").json["models"]
    assert scored["metrics"]["rmse"] < 1


def test_a_later_setting_wins(fit, predict, save):
    fit(save("t.csv", sensor()), "data.missing=[-999]")
    save("n.csv", "x,k\n-999,a\n-1,b\n")
    assert predict("n.csv", "data.missing=[-1]") == near(0, 95)
    assert predict("n.csv", "data.missing=[]") == near(0, 0)


def test_kept_columns_are_written_as_they_came(cli, fit, save, tmp_path):
    fit(save("t.csv", sensor()), "data.missing=[0]")
    save("n.csv", "id,x\n0,0\nNA,5\n")
    cli("task=predict", "task.model=m", "task.input=n.csv", "task.keep=[id,x]")
    lines = (tmp_path / "predictions.csv").read_text().replace('"', "").splitlines()
    assert [line.split(",")[:2] for line in lines[1:]] == [["0", "0"], ["NA", "5"]]


def test_a_missing_number_matches_by_value_in_training(fit, predict, save):
    fit(save("t.csv", sensor("-999.0")), "data.missing=[-999]")
    assert len(set(predict(save("n.csv", "x,k\n,a\n-999.0,b\n-999,c\n-9.99e2,d\n")))) == 1


def test_a_missing_date_matches_by_value(fit, predict, save):
    rows = pd.DataFrame({"d": ["1900-01-01", "2023-05-01", "2024-05-01"] * 40, "y": [90.5, 10.5, 50.5] * 40})
    fit(save("t.csv", rows), "data.missing=[1900-01-01]")
    assert predict(save("n.csv", "d,k\n1900-01-01 00:00:00,a\n1 Jan 1900,b\n,c\n")) == near(90.5, 90.5, 90.5)
    typed = rows.assign(d=pd.to_datetime(rows.d))
    assert predict(save("n.parquet", typed[:3])) == near(90.5, 10.5, 50.5)
    assert "already finished" in fit(save("t.parquet", typed), "data.missing=[1900-01-01]").err


def test_a_row_of_missing_values_gets_its_prediction(fit, predict, save):
    fit(save("t.csv", sensor()), "data.missing=[-999]")
    assert predict(save("n.csv", "x,y\n-999,-999\nNA,NA\n,\n5,1\n")) == near(95, 95, 50)
    assert predict(save("n.jsonl", '{"x": null, "y": null}\n{"x": 5}\n')) == near(95, 50)


def test_another_missing_value_is_another_model(fit, save):
    fit(save("t.csv", sensor("")), "data.missing=[-999]")
    assert "reading.missing: was [-999.0], now [-1.0]" in fit("t.csv", "data.missing=[-1]", code=2).err


def test_training_goes_on_with_the_conventions_of_its_base(cli, fit, predict, save):
    fit(save("t.csv", sensor()), "data.missing=[-999]", "run.name=base", "trainer.rounds=2")
    fit(save("u.csv", sensor(seed=1)), "trainer.base_model=base")
    assert predict(save("n.csv", "x,k\n-999,a\n,b\n0,c\n")) == near(95, 95, 0)


@pytest.mark.parametrize("warm_start", ["continue", "refit"])
def test_the_inbox_reads_as_the_champion_does(cli, predict, save, warm_start):
    settings = [*LOOP, f"task.warm_start.type={warm_start}", "gate.conditions=[]", "trainer.params.max_depth=6"]
    save("inbox/1.csv", sensor("?"))
    cli(*settings, "data.label=y", "data.missing=[?,-999]")
    save("inbox/2.csv", sensor("?", seed=1))
    assert cli(*settings).json["batches"] == ["2.csv"]
    assert predict(save("n.csv", "x,k\n-999,a\n?,b\n"), "task.model=models:/loop/2") == near(95, 95)


def test_a_category_matches_by_value(fit, predict, save):
    stores = pd.DataFrame({"store": [1, 2, 3, 4] * 50}).assign(y=lambda rows: (rows.store == 3).astype(int))
    fit(save("t.csv", stores), "data.text_columns=[store]")
    assert predict(save("n.csv", "store,k\n3.0,a\n1.0,b\n3,c\n2.00,d\n")) == [1, 0, 1, 0]
    assert "Unseen" not in predict.err
    assert "already finished" in fit(save("u.csv", stores.astype({"store": float})), "data.text_columns=[store]").err


def test_a_group_matches_by_value(fit, save, runs, tmp_path):
    rows = pd.DataFrame({"q": [1, 2, 3] * 40, "x": np.arange(120) % 7, "y": np.arange(120) % 5 // 3})
    fit(save("t.csv", rows), "data.group=q", "trainer.rounds=2")
    save("parts/1.csv", rows[:60])
    save("parts/2.csv", rows[60:].astype({"q": float}))
    model = framework.load(f"{runs.url}/m")
    assert model.evaluate(tmp_path / "parts") == model.evaluate(tmp_path / "t.csv")


def test_codes_and_versions_keep_their_spelling(fit, predict, save):
    fit(save("t.csv", "v,y\n" + "1.1,0\n1.10,1\n007,1\n7,0\n2.1,0\n" * 30), "data.text_columns=[v]")
    assert predict(save("n.csv", "v,k\n1.1,a\n1.10,a\n007,a\n7.0,a\n2.10,a\n"))[:4] == [0, 1, 1, 0]
    assert "1 in 'v'" in predict.err


def test_the_order_of_day_and_month_is_stored(cli, fit, predict, save, runs):
    fit(save("t.csv", months("%m.%d.%Y").query("d.str[3:5] <= '12'")), "data.day_first=false")
    assert predict(save("n.csv", "d,k\n03.09.2024,1\n")) == near(31.5)
    assert predict("n.csv", "data.day_first=true") == near(94.5)
    fit(save("u.csv", months("%d/%m/%Y")), "run.name=settled")
    assert predict(save("n.csv", "d,k\n03/09/2024,1\n"), "task.model=settled") == near(94.5)
    assert framework.load(f"{runs.url}/settled").predict([{"d": "03/09/2024"}])["prediction"].to_pylist() == near(94.5)
    save("n.csv", "d,k\n03/09/2024,1\n12/25/2024,1\n")
    assert "data.day_first=false" in cli("task=predict", "task.model=settled", "task.input=n.csv", code=2).err


def test_an_order_that_only_the_dots_suggest_gets_a_warning(fit, predict, save):
    fit(save("t.csv", months("%Y-%m-%d")))
    save("n.csv", "d,k\n03.09.2024,1\n")
    assert predict("n.csv") == near(94.5)
    assert "data.day_first=false" in predict.err
    assert predict("n.csv", "data.day_first=false") == near(31.5)
    assert "Warning" not in predict.err
    for cells, expected in [("03.09.2024,1\n03.25.2024,1", (31.5, 31.5)), ("03.03.2024,1", (31.5,))]:
        assert predict(save("n.csv", f"d,k\n{cells}\n")) == near(*expected)
        assert "Warning" not in predict.err
    assert "data.day_first=false" in fit(save("u.csv", months("01.%m.%Y")), "run.name=monthly").err


def thousandths(sep=","):
    rows = pd.DataFrame({"x": [1.234, 2.5, 1234, -999] * 50, "y": [10.5, 50.5, 90.5, 70.5] * 50})
    return rows.to_csv(index=False, sep=sep, decimal=",")


@pytest.mark.parametrize("settings", ["", "data.decimal=,", "trainer=xgboost_dask"])
def test_the_decimal_mark_is_stored(fit, predict, save, runs, settings):
    fit(save("t.csv", thousandths()), "data.missing=[-999]", *settings.split())
    assert predict(save("n.csv", 'x,k\n"1,234",a\n')) == near(10.5)
    assert predict(save("n.csv", "x;k\n1,234;a\n")) == near(10.5)
    cells = pd.DataFrame({"x": ["1,234", "2,5", "-999,0", "NA"]})
    assert predict(save("n.parquet", cells)) == near(10.5, 50.5, 70.5, 70.5)
    assert framework.load(f"{runs.url}/m").predict(cells)["prediction"].to_pylist() == near(10.5, 50.5, 70.5, 70.5)
    assert predict(save("n.csv", "x,k\n1.234,a\n")) == near(10.5)
    assert ("data.decimal=," in predict.err) == (settings == "data.decimal=,")


def test_a_found_decimal_mark_gives_way_to_that_of_a_later_file(fit, predict, save):
    fit(save("t.csv", thousandths()))
    assert predict(save("n.tsv", "x\tk\n1.234\ta\n2.5\tb\n")) == near(10.5, 50.5)
    assert predict(save("n.jsonl", '{"x": "1.234"}\n{"x": "1,234"}\n')) == near(10.5, 10.5)


def test_a_comma_that_nothing_explains_gets_a_warning(fit, predict, save, runs, caplog):
    """The model of a file with semicolons is that of the clean file, so it does not know the decimal mark."""
    assert "data.decimal" not in fit(save("t.csv", thousandths(sep=";"))).err
    cells = pd.DataFrame({"x": ["1,234"], "k": "a"})
    for file in (save("n.csv", cells), save("n.parquet", cells), save("n.jsonl", '{"x": "1,234"}')):
        assert predict(file) == near(90.5)
        assert "data.decimal=," in predict.err
        for mark, expected in [(",", 10.5), (".", 90.5)]:
            assert predict(file, f"data.decimal={mark}") == near(expected)
            assert "Warning" not in predict.err
    framework.load(f"{runs.url}/m").predict(cells)
    assert "data.decimal=," in caplog.text


@pytest.mark.parametrize(
    ("name", "content"),
    [("n.csv", 'x,k\n"1,234",0.5\n'), ("n.jsonl", '{"x": "1,234"}\n{"x": "1,234.5"}'), ("n.jsonl", '{"x": "1.234"}')],
)
def test_numbers_that_leave_no_doubt_get_none(fit, predict, save, name, content):
    fit(save("t.csv", thousandths(sep=";")))
    predict(save(name, content))
    assert "Warning" not in predict.err


def test_training_on_such_commas_gets_the_warning_too(fit, save):
    save("t.csv", "x,y\n" + '"1,234",0\n"2,500",1\n' * 30)
    assert "data.decimal=," in fit("t.csv").err
    assert "data.decimal" not in fit("t.csv", "data.decimal=.", "run.name=confirmed").err


@pytest.mark.parametrize("file", ["n.csv", "n.parquet"])
def test_labels_and_weights_follow_the_mark_too(cli, fit, save, runs, file):
    rows = pd.DataFrame({"x": [1, 2] * 30, "y": ["1,250", "2,500"] * 30, "w": "1,000"})
    settings = [save(file, rows), "data.weight=w", "data.problem=regression"]
    doubted = fit(*settings, "run.name=doubted").err
    assert all(f"'{name}', a comma" in doubted for name in "yw")
    assert "a comma" not in fit(*settings, "data.decimal=,").err
    model = framework.load(f"{runs.url}/m")
    assert model.predict({"x": [1, 2]})["prediction"].to_pylist() == pytest.approx([1.25, 2.5], abs=0.01)
    assert model.evaluate(rows)["metrics"]["rmse"] < 0.01

    evaluate = ["task=evaluate", f"task.input={file}", "task.format=json"]
    stored, unknown = (cli(*evaluate, f"task.models={name}") for name in ("m", "doubted"))
    assert stored.json["models"][0]["metrics"]["rmse"] < 0.01
    assert "a comma" not in stored.err
    assert all(f"'{name}', a comma" in unknown.err for name in "yw")


def test_a_decimal_comma_in_a_cell_of_text_names_the_setting(cli, fit, predict, save):
    fit(save("t.csv", thousandths(sep=";")))
    save("n.parquet", pd.DataFrame({"x": ["1,234", "2,5"]}))
    assert "data.decimal=," in cli("task=predict", "task.model=m", "task.input=n.parquet", code=2).err
    assert predict("n.parquet", "data.decimal=,") == near(10.5, 50.5)


def test_text_beside_real_numbers_follows_the_mark(fit, predict, save, tmp_path):
    fit(save("t.csv", thousandths()), "data.decimal=,")
    cells = pd.DataFrame({"x": ["1,234", 1.234, 1234, "1.234"], "k": "a"})
    cells.to_excel(tmp_path / "n.xlsx", index=False)
    cells.to_json(tmp_path / "n.jsonl", orient="records", lines=True)
    assert predict("n.xlsx") == predict("n.jsonl") == near(10.5, 10.5, 90.5, 90.5)


def test_the_inbox_stores_the_decimal_mark(cli, predict, save):
    save("inbox/1.csv", thousandths())
    cli(*LOOP, "data.label=y", "gate.conditions=[]", "trainer.params.eta=1")
    assert predict(save("n.csv", 'x,k\n"1,234",a\n'), "task.model=models:/loop/1") == near(10.5)


HOURS = """t,k
2024-01-10 09:00:00-05:00,aware
2024-01-10 09:00:00,naive
2024-01-10T14:00:00Z,utc
2024-07-10 08:00:00-04:00,summer
2024-07-10 11:00:00-04:00,too late
"""


@pytest.mark.parametrize("form", ["t.parquet", f"t.csv data.timezone={NEW_YORK}"])
def test_hours_are_those_of_the_columns_zone(fit, predict, save, runs, form):
    file, *settings = form.split()
    fit(save(file, mornings()), *settings)
    assert predict(save("n.csv", HOURS)) == near(100.5, 100.5, 100.5, 100.5, 0.5)
    assert predict(save("n.csv", "t,k\n2024-01-10 15:00,a\n"), "data.timezone=Europe/Paris") == near(100.5)
    assert json.loads(runs.get("m/model/schema.json"))["conventions"]["dates"]["t"]["zone"] == NEW_YORK


def test_times_with_changing_offsets_keep_their_own_clock(fit, predict, save):
    fit(save("t.csv", mornings()))
    assert predict(save("n.csv", HOURS.replace("2024-01-10T14:00:00Z,utc\n", ""))) == near(100.5, 100.5, 100.5, 0.5)
    assert "Warning" not in predict.err
    predict(save("n.csv", HOURS))
    assert "data.timezone" in predict.err
    assert "already finished" in fit(save("t.parquet", mornings())).err


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_cycles_keep_the_zone_also_across_a_failure(cli, predict, save, ending):
    from devtools.saboteur import sabotage

    settings = [*LOOP, "data.label=y", "gate.conditions=[]", "trainer.params.eta=0.5"]
    save(f"inbox/1.{ending}", mornings())
    cli(*settings, *sabotage("raise", 3), code=1)
    cli(*settings)
    save(f"inbox/2.{ending}", mornings("2025-01-01"))
    assert cli(*settings).json["version"] == 2
    hours = save("n.csv", HOURS.replace("2024-01-10T14:00:00Z,utc\n", ""))
    for version in (1, 2):
        assert predict(hours, f"task.model=models:/loop/{version}") == near(100.5, 100.5, 100.5, 0.5)


def test_a_column_that_was_empty_may_hold_text(fit, predict, save):
    rows = pd.DataFrame({"x": range(100), "empty": None, "y": np.arange(100) + 0.5})
    fit(save("t.parquet", rows))
    assert predict(save("n.parquet", rows.assign(empty="late note"))) == predict("t.parquet")


def test_a_libsvm_model_warns_of_a_dense_table(fit, predict, save):
    fit(save("t.svm", "1.5 0:2 1:1 2:1\n10.5 2:1\n" * 50), "data.label=label")
    predict(save("n.csv", "a,b,c\n0,0,1\n"))
    assert "trained on libsvm" in predict.err
    predict(save("h.csv", "0.5,1,2\n1,2,3\n"))
    assert "data.header=false" in predict.err
    predict(save("n.svm", "0 2:1 7:1\n"))
    assert "no features from index 3 on" in predict.err


LAYOUTS = {
    "data.header=false data.label=2": (lambda rows: rows.to_csv(index=False, header=False), "0,1"),
    "data.header=2": (lambda rows: "made,by,me\n" + rows.to_csv(index=False), "город,x"),
    "data.delimiter=whitespace": (lambda rows: rows.to_string(index=False), "город,x"),
    "data.delimiter=:": (lambda rows: rows.to_csv(index=False, sep=":"), "город,x"),
    "data.encoding=cp1251": (lambda rows: rows.to_csv(index=False).encode("cp1251"), "город,x"),
    "data.decimal=,": (lambda rows: rows.assign(x=rows.x / 1000).to_csv(index=False, sep=";"), "город,x"),
}


@pytest.mark.parametrize("settings", LAYOUTS)
def test_the_layout_of_the_training_file_is_remembered(fit, predict, save, settings):
    """A file like the training file needs no setting, and a clean one needs none either."""
    write, header = LAYOUTS[settings]
    rows = pd.DataFrame({"город": ["Шиш", "Ляды"] * 60, "x": [1001, 2002, 3003] * 40})
    rows["y"] = (rows["город"] == "Шиш") * 100 + rows.x // 100
    fit(save("t.txt", write(rows)), *settings.split())
    assert predict("t.txt") == near(*rows.y)
    assert predict(save("clean.csv", f"{header}\nШиш,2002\nЛяды,3003.5\n")) == near(120, 30)


def test_a_table_without_a_header_that_lacks_a_column_gets_a_warning(fit, predict, save):
    save("t.csv", "".join(f"{n}.5,{n},{n % 3},{n % 7}\n" for n in range(40)))
    fit("t.csv", "data.header=false", "data.label=0", "data.drop=[3]")
    predict("t.csv")
    assert "shifted" not in predict.err
    predict(save("n.csv", "11,2,3\n14,0,6\n"))
    assert "3 columns without a header, and training had 4" in predict.err
    fit("t.csv", "data.header=false", "data.label=3", "run.name=last")
    predict("n.csv", "task.model=last")
    assert "shifted" not in predict.err


def test_a_category_called_na_stays_one_in_a_text_file(fit, predict, save):
    fit(save("t.parquet", pd.DataFrame({"country": ["NA", None, "ZA"] * 40, "y": [10.5, 50.5, 90.5] * 40})))
    assert predict(save("n.csv", "country,k\nNA,a\n,b\nZA,c\n")) == near(10.5, 50.5, 90.5)
