"""Trains, exports and compares: what the tests of `task=export` share with those of the plugins."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

QUIETLY = ("hooks.report=null", "hooks.sync=null", "hooks.diagnosis=null", "hooks.early_stopping=null")


def as_text(path: Path) -> pd.DataFrame:
    """A CSV file with each cell as it is written."""
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def run_onnx(folder: Path, rows: pd.DataFrame) -> pd.DataFrame:
    """What an exported graph gives for a frame. Its dates must be in ISO form, and count as UTC without an offset."""
    import onnxruntime

    def seconds(column: pd.Series) -> pd.Series:
        return (pd.to_datetime(column, utc=True, format="ISO8601") - pd.Timestamp(0, tz="UTC")).dt.total_seconds()

    converters = {
        "tensor(string)": lambda column: column.fillna("").to_numpy(object),
        "tensor(float)": lambda column: pd.to_numeric(column, errors="coerce").to_numpy(np.float32),
        "tensor(double)": lambda column: seconds(column).to_numpy(),
    }
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    inputs = {each.name: converters[each.type](rows[each.name])[:, None] for each in session.get_inputs()}
    return pd.DataFrame(
        dict(zip((each.name for each in session.get_outputs()), session.run(None, inputs), strict=True))
    )


def load_mlflow(uri: Path | str) -> Any:
    """An exported folder as MLflow loads it. MLflow would leave the folder's code on the import path."""
    import mlflow.pyfunc

    before = sys.path[:]
    try:
        return mlflow.pyfunc.load_model(str(uri))
    finally:
        sys.path[:] = before


def assert_same(found: pd.DataFrame, expected: pd.DataFrame, rtol: float = 0) -> None:
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, check_exact=False, atol=1e-5, rtol=rtol)


@dataclass
class Exports:
    """The commands, as the `cli` fixture runs them in `folder`."""

    cli: Callable[..., Any]
    folder: Path

    def train(self, data: Path, *settings: str, name: str = "a") -> str:
        self.cli(f"data.train={data}", f"run.name={name}", "trainer.rounds=8", *QUIETLY, *settings)
        return f"runs/{name}"

    def export(self, model: object, to: str, *settings: str) -> Path:
        self.cli("task=export", f"task.model={model}", f"task.to={to}", f"task.output={to}", *settings)
        return self.folder / to

    def refusal(self, model: object, to: str) -> str:
        """The error of an export that exits with 2 and writes nothing."""
        done = self.cli("task=export", f"task.model={model}", f"task.to={to}", "task.output=refused", code=2)
        assert not (self.folder / "refused").exists()
        return str(done.err)

    def predict(self, model: object, data: Path, *settings: str) -> pd.DataFrame:
        self.cli("task=predict", f"task.model={model}", f"task.input={data}", "task.output=expected.parquet", *settings)
        return pd.read_parquet(self.folder / "expected.parquet")

    def assert_both_match(self, model: object, data: Path, *settings: str, rtol: float = 0) -> None:
        """Both forms give what `task=predict` gives for a CSV file."""
        expected = self.predict(model, data, *settings)
        assert expected.iloc[:, -1].nunique() > 1
        assert_same(run_onnx(self.export(model, "onnx", *settings), as_text(data)), expected, rtol)
        assert_same(load_mlflow(self.export(model, "mlflow", *settings)).predict(as_text(data)), expected)
