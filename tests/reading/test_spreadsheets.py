"""The CSV files that people open hold no cell that a spreadsheet would run."""

import csv

import pandas as pd

FORMULAS = ["=1+1", "@SUM(A1)", "+cmd|x", "-2+3", "'=kept"]
HARMLESS = ["+", "-", "A+", "-5", "'quoted'"]


def cells(path):
    with path.open(newline="") as file:
        return [cell for row in csv.reader(file) for cell in row]


def test_formulas_stay_text_and_are_read_back(cli, fit, predict, save, tmp_path):
    classes = FORMULAS + HARMLESS
    fit(save("t.parquet", pd.DataFrame({"=x": classes * 20, "y": classes * 20})))
    mining = ["miner=threshold", "miner.threshold=1", "task.hard_folder=hard"]
    cli("task=predict", "task.model=m", "task.input=t.parquet", "task.keep=['=x',y]", *mining)
    for path in (tmp_path / "predictions.csv", *(tmp_path / "hard").iterdir()):
        written = set(cells(path))
        assert written >= {"'=x", *(f"'{cell}" for cell in FORMULAS), *HARMLESS}
        assert written.isdisjoint(["=x", *FORMULAS])
        assert predict(path) == classes * 20
        [scored] = cli("task=evaluate", "task.models=m", f"task.input={path}", "task.format=json").json["models"]
        assert scored["metrics"]["accuracy"] == 1
