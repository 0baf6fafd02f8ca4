"""Control characters in users' names are shown escaped, and our own lines stay lines."""

import logging
import re
import sys

import pandas as pd
import pytest

from framework.core import printable

FORGED = "a\nError: forged\x1b[2J"
SHOWN = "a\\nError: forged\\x1b[2J"


def check(text):
    assert SHOWN in text
    assert not re.search(r"^\s*Error: forged|[\x00-\x09\x0b-\x1f]", text, re.MULTILINE)


def test_columns_classes_and_files(cli, runs, tmp_path):
    file = f"{FORGED}.parquet"
    pd.DataFrame({FORGED: range(100), "y": [FORGED, "b"] * 50}).to_parquet(tmp_path / file)
    settings = [f"data.train={file}", "run.name=a", "trainer.rounds=1"]
    check(cli(*settings, "data.label=y").err)
    check(runs.get("a/output/logs/attempt-1.log").decode())
    check(cli(*settings, "data.label=nothing", code=2).err)
    check(cli("task=evaluate", "run.name=a", f"task.input={file}").out)


def test_our_own_lines_stay(cli):
    assert len(cli("trainer.round=1", "data.split=first", "retention.keep_lst=1", code=2).err.splitlines()) == 3


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It differs:\n  a: was 1\nPut it back.", "It differs:\n  a: was 1\n  Put it back."),
        ("No column 'a.\n  b'.", "No column 'a.\\n  b'."),
        ("No file a.\nError: forged", "No file a.\n  Error: forged"),
        ("été\r\u202e\x9b", "été\\r\\u202e\\x9b"),
    ],
)
def test_a_message(text, expected):
    assert printable.message(text) == expected


def test_a_traceback_keeps_its_lines():
    try:
        raise ValueError(FORGED)
    except ValueError:
        record = logging.LogRecord("framework", logging.ERROR, "", 0, "%d in %r", (1, FORGED), sys.exc_info())
    lines = printable.Formatter().format(record).splitlines()
    assert lines[:2] == [f"1 in '{SHOWN}'", "Traceback (most recent call last):"]
    assert lines[-2:] == ["ValueError: a", "  Error: forged\\x1b[2J"]
