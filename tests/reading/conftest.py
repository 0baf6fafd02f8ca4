import pandas as pd
import pytest


@pytest.fixture
def save(tmp_path):
    """Writes text, bytes or a data frame to a file in `tmp_path`, and returns its name."""

    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, pd.DataFrame):
            content.to_parquet(path, index=False) if name.endswith(".parquet") else content.to_csv(path, index=False)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return save


@pytest.fixture
def fit(cli):
    """Trains the run `m` on all rows of a file, to predict `y`."""

    def fit(file, *settings, code=0):
        usual = ["data.label=y", "trainer.rounds=30", "data.valid_fraction=0", "run.name=m"]
        return cli(f"data.train={file}", *usual, *settings, code=code)

    return fit


@pytest.fixture
def predict(cli, tmp_path):
    """The predictions of `task=predict` with the run `m`, as a list. `predict.err` is what it has logged."""

    def predict(file, *settings):
        predict.err = cli("task=predict", "task.model=m", f"task.input={file}", "task.output=o.parquet", *settings).err
        return pd.read_parquet(tmp_path / "o.parquet").prediction.tolist()

    return predict
