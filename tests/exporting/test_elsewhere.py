"""An export runs in a new environment, which has neither this package nor PyArrow."""

import subprocess
import venv

import pandas as pd
import pytest

from devtools.exported import assert_same

pytestmark = pytest.mark.slow

ONNX = """
import csv, numpy, onnxruntime
from datetime import datetime
rows = list(csv.DictReader(open(sys.argv[1])))
read = {
    "tensor(string)": (str, object),
    "tensor(float)": (lambda cell: float(cell or "nan"), "float32"),
    "tensor(double)": (lambda cell: datetime.fromisoformat(cell + "Z").timestamp() if cell else numpy.nan, float),
}
session = onnxruntime.InferenceSession("onnx/model.onnx")
inputs = {}
for each in session.get_inputs():
    convert, dtype = read[each.type]
    inputs[each.name] = numpy.array([[convert(row[each.name])] for row in rows], dtype)
with open("found.csv", "w") as file:
    csv.writer(file).writerows([[each.name for each in session.get_outputs()], *zip(*session.run(None, inputs))])
"""
MLFLOW = """
import mlflow.pyfunc, pandas
mlflow.pyfunc.load_model("mlflow").predict(pandas.read_csv(sys.argv[1])).to_csv("found.csv", index=False)
"""
ALONE = """
import importlib.util, sys
assert not importlib.util.find_spec("framework") and not importlib.util.find_spec("pyarrow")
"""


@pytest.mark.parametrize(
    ("to", "requirements", "program"),
    [("onnx", ["onnxruntime"], ONNX), ("mlflow", ["-r", "mlflow/requirements.txt"], MLFLOW)],
    ids=["onnx", "mlflow"],
)
def test_it_predicts_as_here(exports, trips, tmp_path, to, requirements, program):
    model = exports.train(trips, "data.label=origin")
    exports.export(model, to)
    venv.create(tmp_path / "env", with_pip=True)
    python = [tmp_path / "env/bin/python", "-I"]
    subprocess.run([*python, "-m", "pip", "install", "-q", "--no-compile", *requirements], cwd=tmp_path, check=True)
    subprocess.run([*python, "-c", ALONE + program, trips], cwd=tmp_path, check=True)
    assert_same(pd.read_csv(tmp_path / "found.csv"), exports.predict(model, trips))
