"""The same rows give the same model, however they are stored."""

import json

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.datasets import dump_svmlight_file

import framework
from devtools import stored


@pytest.fixture
def model_of(cli, runs):
    def model_of(path, *settings):
        name = cli(f"data.train={path}", "data.label=species", "trainer.rounds=4", "task.format=json", *settings)
        return stored.outcome(runs / name.json["name"])

    return model_of


def test_formats_folders_globs_and_urls(model_of, penguins, s3, tmp_path):
    rows = pd.read_csv(penguins)
    rows.to_csv(tmp_path / "a.tsv", sep="\t", index=False)
    rows.to_parquet(tmp_path / "b.parquet")
    rows.astype({"island": "category"}).to_parquet(tmp_path / "no-ending")
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/_SUCCESS").touch()
    rows[:100].to_csv(tmp_path / "parts/1.csv", index=False)
    rows.iloc[100:, ::-1].to_csv(tmp_path / "parts/2.csv", index=False)
    for name in ("1.csv", "2.csv"):
        s3.put(f"remote/{name}", tmp_path / "parts" / name)
    expected = model_of(penguins)
    for path in ("a.tsv", "b.parquet", "no-ending", "parts", "parts/*.csv", f"{s3.url}/remote", f"{s3.url}/*/?.csv"):
        assert model_of(path) == expected, path


def test_the_schema(model_of, runs, penguins):
    model_of(penguins, "run.name=a", "data.drop=year")
    schema = json.loads(runs.get("a/model/schema.json"))
    assert schema["classes"] == ["Adelie", "Chinstrap", "Gentoo"]
    assert schema["categories"] == {"island": ["Biscoe", "Dream", "Torgersen"], "sex": ["female", "male"]}
    assert not {"year", "species"} & set(schema["columns"])


@pytest.mark.filterwarnings("ignore:.*Text file input")
def test_libsvm_is_read_as_xgboost_reads_it(cli, runs, flights, tmp_path):
    path = str(tmp_path / "rows.libsvm")
    dump_svmlight_file(flights[["distance", "precip", "wind_gust"]].fillna(0), flights.late, path)
    cli(f"data.train={path}", "run.name=a", "trainer.rounds=5", "data.valid_fraction=0")
    matrix = xgboost.DMatrix(f"{path}?format=libsvm")
    expected = xgboost.train({"objective": "binary:logistic"}, matrix, 5).predict(matrix)
    assert np.allclose(framework.load(f"{runs.url}/a").predict(path)["probability_1"], expected, atol=1e-6)


def held_out(path, **settings):
    from framework.contracts.settings import DataSettings
    from framework.data.dataset import load_dataset
    from framework.storage import Storage

    dataset = load_dataset(framework.Setup(DataSettings(str(path), label="late", **settings), Storage(), path.parent))
    return pd.concat(batch.to_pandas() for batch in dataset.held_out())


def test_a_row_stays_on_its_side_as_the_table_grows(flights, tmp_path):
    rows = flights.assign(number=range(len(flights)))
    rows[:3000].to_parquet(tmp_path / "small.parquet")
    rows.to_parquet(tmp_path / "large.parquet")
    small, large = (set(held_out(tmp_path / name).number) for name in ("small.parquet", "large.parquet"))
    assert small == {number for number in large if number < 3000}
    assert len(large) / len(rows) == pytest.approx(0.2, abs=0.01)
    assert list(held_out(tmp_path / "small.parquet", split="last").number) == list(range(2400, 3000))
    grouped = held_out(tmp_path / "large.parquet", group="dest")
    assert len(grouped) == rows.dest.isin(grouped.dest).sum()


def test_a_workbook_of_one_column(fit, predict, save, tmp_path):
    fit(save("t.csv", "x,y\n" + "1,0\n2,1\n" * 30))
    pd.DataFrame({"x": [2, 1]}).to_excel(tmp_path / "n.xlsx", index=False)
    assert predict("n.xlsx") == [1, 0]
