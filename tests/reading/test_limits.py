"""Input past a limit is refused before it fills the memory, and input below one costs what it needs."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

from devtools.command import Done

CAPPED = """
import resource, runpy
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
runpy.run_module("framework", run_name="__main__", alter_sys=True)
"""


def workbook(path, stray, sheet=None):
    book = openpyxl.Workbook()
    for row in [["x", "y"], *([n, n % 2] for n in range(30))]:
        book.active.append(row)
    (book.create_sheet(sheet) if sheet else book.active)[stray] = "x"
    book.save(path)


@pytest.fixture
def capped(command):
    def capped(*settings) -> Done:
        return command.start_python("-c", CAPPED, *settings).finish(2)

    return capped


@pytest.mark.parametrize("stray", ["Z1048576", "XFD1048576"])
def test_a_stray_cell_in_a_workbook(capped, tmp_path, stray):
    workbook(tmp_path / "t.xlsx", stray)
    assert f"reaches to {stray}" in capped("data.train=t.xlsx", "data.label=y").err


def test_a_stray_cell_on_a_sheet_that_is_not_read(fit, tmp_path):
    workbook(tmp_path / "t.xlsx", "Z1048576", "notes")
    assert "Read 30 training" in fit("t.xlsx", "data.sheet=Sheet").err


def test_a_large_libsvm_index(capped, save):
    save("t.svm", "1 0:1 30000000:1\n0 0:2\n" * 20)
    assert "the limit is 5,000,000" in capped("data.train=t.svm").err


@pytest.mark.slow
def test_a_libsvm_index_that_needs_more_memory_than_there_is(capped, save):
    save("t.svm", "1 0:1 4999999:1\n0 0:2\n" * 20)
    assert "too little memory for 5,000,000 features" in capped("data.train=t.svm").err


def test_records_that_share_no_keys(fit, save):
    save("t.jsonl", "".join(f'{{"y": {n % 2}, "k{n}": 1}}\n' for n in range(30_000)))
    assert "30,001 different keys" in fit("t.jsonl", code=2).err


@pytest.mark.slow
def test_a_table_at_a_fifth_of_the_limit_on_columns(fit, predict, save):
    """Work that grew with the square of the columns would take this past the suite's timeout."""
    rows = pd.DataFrame(np.random.default_rng(0).integers(9, size=(30, 20_000))).add_prefix("c")
    assert "20000 numeric columns" in fit(save("t.csv", rows.assign(y=[0, 1] * 15)), "trainer.rounds=1").err
    assert len(predict("t.csv")) == 30
