"""The quick way for small requests must give what the reader gives, or give up."""

import json
from datetime import datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from framework import Reading
from framework.data.conventions import FORMAT_1, Conventions
from framework.data.dates import DateStyle
from framework.data.model import TableModel
from framework.data.plain_cells import PlainEncoder
from framework.data.schema import Schema
from framework.tasks.serving.bodies import Body
from framework.tasks.serving.tables import TableReader

CATEGORIES = ["a", "NA", "3", "007", "1.5", "true", "-999", "é", "a b", "'=x"]
ODD = [None, "", " ", "NA", "nan", " a", "3.0", "-999.0", "1e3", "1,5", "yes", True, -999, -0.0, "-0", 3, 3.0, 1.5]
CELLS = {
    "n": st.floats() | st.integers() | st.from_regex(r"-?[0-9]{1,20}(\.[0-9]{1,20})?(e-[0-9])?", fullmatch=True),
    "c": st.sampled_from(CATEGORIES),
    "d": st.builds(
        lambda time, length, sign, zone: time.isoformat(sign, "microseconds")[:length] + zone * (length > 10),
        st.datetimes(datetime(1890, 1, 1), datetime(2210, 1, 1))
        | st.sampled_from([datetime(2024, 3, 31, 2, 30), datetime(2024, 10, 27, 2, 30), datetime(1950, 1, 1)]),
        st.sampled_from([10, 16, 19, 23, 26]),
        st.sampled_from("T "),
        st.sampled_from(["", "", "Z", "+02:00", "-05:30"]),
    ),
}
CONVENTIONS = [
    Conventions(dates={"d": DateStyle()}),
    Conventions(missing=["-999", "a"], literal_columns=["c"], dates={"d": DateStyle(zone="Europe/Paris")}),
    Conventions(timezone="+05:30", dates={"d": DateStyle(zone="+05:30")}),
    Conventions(missing=["1950-01-01"], dates={"d": DateStyle(offsets=["+01:00", "+02:00"])}),
    Conventions(dates={"d": DateStyle(offsets=["+01:00", "+02:00"])}),
    Conventions(**vars(FORMAT_1) | {"missing": ["-999"], "dates": {"d": DateStyle(zone="UTC")}}),
]


class Features(TableModel):
    def score_features(self, features):
        return features


def model_of(conventions):
    return Features(
        Schema("regression", None, (), list(CELLS), {"c": CATEGORIES}, dates=["d"], conventions=conventions)
    )


@pytest.mark.parametrize("conventions", CONVENTIONS)
@settings(max_examples=80)
@given(st.fixed_dictionaries(CELLS), st.dictionaries(st.sampled_from(list(CELLS)), st.sampled_from(ODD), max_size=1))
def test_plain_cells_get_the_readers_features(conventions, usual, odd):
    record = usual | odd
    model = model_of(conventions)
    reader = TableReader(model, Reading())
    text = "n,c,d\n" + ",".join("" if cell is None else str(cell) for cell in record.values())

    for body in (Body.of(json.dumps([record]).encode(), "application/json"), Body.of(text.encode(), "text/csv")):
        records = reader.simple_records(body)
        quick = PlainEncoder.of(model)(records) if records else None
        if quick is not None:
            [rows] = reader.of_records(records) if body.is_json else reader.of_text(body)
            np.testing.assert_array_equal(quick, model.scores(rows))
            assert not model.notes()


@pytest.mark.parametrize("conventions", CONVENTIONS[:3])
def test_ordinary_rows_take_the_quick_way(conventions):
    rows = [
        {"n": 1.5, "c": "a b", "d": "2024-05-06T07:08:09Z"},
        {"n": "-2", "c": 3, "d": "2024-05-06"},
        dict.fromkeys(CELLS),
    ]

    assert PlainEncoder.of(model_of(conventions))(rows).shape == (3, 7)
