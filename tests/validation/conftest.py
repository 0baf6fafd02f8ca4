import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from framework.config import Composer
from framework.config.job import build_job
from framework.training import plan


@pytest.fixture
def visits():
    """1,500 visits by 150 customers in 60 days. The label belongs to the customer, whom `height` gives away."""
    random = np.random.default_rng(0)
    customers = random.integers(0, 150, 1500)
    return pd.DataFrame(
        {
            "visit": [f"v{number:05}" for number in range(1500)],
            "customer": customers,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 60, 1500), "D"),
            "height": random.normal(170, 10, 150).round(2)[customers],
            "spent": random.gamma(2, 20, 1500).round(2),
            "left": (random.random(150) < 0.3).astype(int)[customers],
        }
    )


@pytest.fixture
def held_out(tmp_path):
    """A function that plans a run on a data frame, and returns its validation rows' `visit` and its facts."""

    def held_out(frame, **data):
        frame.to_csv(tmp_path / "planned.csv", index=False)
        data = {"train": str(tmp_path / "planned.csv"), "label": "left", "id": "visit", **data}
        settings = {f"data.{key}": value for key, value in data.items()}
        settings |= {"storage.url": str(tmp_path / "runs"), "run.work_dir": str(tmp_path / "work")}
        with plan(build_job(Composer().settings(settings))) as planned:
            found = planned.run.plan
            return set(pa.concat_tables(found.held_out())["visit"].to_pylist()), found.facts

    return held_out
