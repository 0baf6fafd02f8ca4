import numpy as np
import pandas as pd
import pytest

from devtools.exported import Exports


@pytest.fixture(scope="session")
def trips(flights, tmp_path_factory):
    """A CSV file of real flights with dates, categories and gaps, and a label for each kind of problem."""
    rows = flights[::12].reset_index(drop=True)
    random = np.random.default_rng(0)
    when = pd.to_datetime({"year": 2013, "month": rows.month, "day": rows.day, "hour": rows.sched_dep_time // 100})
    table = rows[["carrier", "dest", "manufacturer", "distance", "wind_gust", "late", "origin"]].assign(
        when=when.mask(random.random(len(rows)) < 0.05),
        fare=rows.distance * (1 + rows.sched_dep_time / 1000) + 300 * (when.dt.day_of_week > 4) + 50 * rows.late,
        share=rows.humid.fillna(50) / 100,
    )
    path = tmp_path_factory.mktemp("trips") / "trips.csv"
    table.to_csv(path, index=False)
    return path


@pytest.fixture
def exports(cli, tmp_path):
    return Exports(cli, tmp_path)
