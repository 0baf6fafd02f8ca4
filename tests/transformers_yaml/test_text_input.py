"""The column that `data.text` names is read exactly as it is written."""

import csv
import json
import logging

import pandas as pd
import pytest

from framework import ConfigError, Setup
from framework.contracts.settings import DataSettings
from framework.data.texts import load_texts
from framework.storage import Storage

TEXTS = [
    "007",
    "NA",
    "null",
    "1,5",
    "1.234",
    "-999",
    "01/02/2024",
    "  spaces around ",
    'she said "no", twice; then\tleft',
    "two\nlines\r\nand a third",
    "e\u0301 and \u00e9, \U0001f600",
    "=1+1",
    "long " * 6000,
]
LABELS = [number % 2 + 0.5 for number in range(len(TEXTS))]


def load(path, **settings):
    data = DataSettings(**{"train": str(path), "text": "review", "label": "stars", "valid_fraction": 0} | settings)
    return load_texts(Setup(data, Storage(), path.parent), None)


def write(path, delimiter=",", mark=".", encoding="utf-8"):
    with path.open("w", newline="", encoding=encoding) as file:
        rows = [(text, str(label).replace(".", mark)) for text, label in zip(TEXTS, LABELS, strict=True)]
        csv.writer(file, delimiter=delimiter).writerows([("Review", "stars"), *rows])


WRITERS = {
    "commas.csv": write,
    "semicolons.csv": lambda path: write(path, ";", ","),
    "tabs.tsv": lambda path: write(path, "\t", encoding="utf-16"),
    "rows.parquet": lambda path: pd.DataFrame({"review": TEXTS, "stars": LABELS}).to_parquet(path),
    "rows.jsonl": lambda path: path.write_text(
        "\n".join(json.dumps({"review": text, "stars": label}) for text, label in zip(TEXTS, LABELS, strict=True))
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_texts_and_hash(tmp_path, name):
    WRITERS[name](tmp_path / name)
    write(tmp_path / "plain.csv")
    found = load(tmp_path / name, missing=["-999"], decimal="," if name.startswith(("semi", "rows.j")) else None)
    assert found.train.table["review"].to_pylist() == TEXTS
    assert found.train.labels.tolist() == LABELS
    assert found.identity["data.train"] == load(tmp_path / "plain.csv").identity["data.train"]


def test_texts_have_no_say_in_the_decimal_mark(tmp_path):
    (tmp_path / "a.csv").write_text("review;stars\n1,5;1.234\n2,5;2.5\n3,5;7\n4,5;8\n")
    assert load(tmp_path / "a.csv").train.labels.tolist() == pytest.approx([1.234, 2.5, 7, 8])


def test_one_space_more_is_other_data(tmp_path):
    (tmp_path / "a.csv").write_text("review,stars\ngood,1\nbad,0\n")
    (tmp_path / "b.csv").write_text("review,stars\ngood ,1\nbad,0\n")
    assert load(tmp_path / "a.csv").identity["data.train"] != load(tmp_path / "b.csv").identity["data.train"]


def test_plain_text_has_a_row_for_each_line(tmp_path):
    (tmp_path / "a.txt").write_bytes('\ufeff"One, two\r\n\r\n3;4 \r\nNA'.encode())
    found = load(tmp_path / "a.txt", format="lines", text=None, label=None)
    assert found.train.table["text"].to_pylist() == ['"One, two', "3;4 ", "NA"]


def test_rows_without_a_text_or_a_label_are_counted(tmp_path, caplog):
    (tmp_path / "a.csv").write_text("review,stars\ngood,1\n,1\n  ,0\nbad,0\nso so,NA\n")
    with caplog.at_level(logging.WARNING):
        assert load(tmp_path / "a.csv").train.table.to_pydict() == {"review": ["good", "bad"], "stars": [1, 0]}
    assert "2 rows have no text" in caplog.text and "1 rows have no label" in caplog.text


def test_a_stray_quote_that_swallows_rows_gets_a_warning(tmp_path, caplog):
    (tmp_path / "a.tsv").write_text('review\tstars\nfine\t1\n"great\t1\npoor\t0\nawful"\t0\ndull\t0\n')
    load(tmp_path / "a.tsv")
    assert "1 texts seem to hold other rows" in caplog.text


def test_a_text_keeps_its_side_as_the_file_grows(tmp_path, reviews_at):
    small, large = (
        load(reviews_at(tmp_path / f"{count}.csv", count), label="mood", valid_fraction=0.2) for count in (100, 200)
    )
    assert 10 < len(small.valid) < 30
    assert large.valid.table[: len(small.valid)] == small.valid.table


def test_a_group_stays_on_one_side(tmp_path):
    (tmp_path / "a.csv").write_text("review,stars,user\n" + "".join(f"t{n},{n % 2},u{n % 25}\n" for n in range(100)))
    found = load(tmp_path / "a.csv", group="user", problem="classification", valid_fraction=0.3)
    assert set(found.train.table["user"].to_pylist()).isdisjoint(found.valid.table["user"].to_pylist())


@pytest.mark.parametrize(
    ("problem", "expected", "classes"), [(None, "multiclass", [1, 2, 3]), ("regression", "regression", [])]
)
def test_the_problem_is_declared_as_for_a_table(tmp_path, problem, expected, classes):
    (tmp_path / "a.csv").write_text("review,stars\ngood,3\nbad,1\nso so,2\n")
    schema = load(tmp_path / "a.csv", problem=problem).schema
    assert (schema.problem, list(schema.classes)) == (expected, classes)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"text": "reviev"}, "data.text: the data has no column 'reviev'. Did you mean 'review'?"),
        ({"text": "stars"}, "data.text and data.label both name"),
        ({"text": "empty"}, "no rows with a text in 'empty'"),
        ({"weight": "user"}, "texts cannot be weighted"),
        ({"group": "user"}, "add data.problem=classification"),
        ({"label": None, "problem": "classification"}, "needs a label"),
        ({"train": None}, "data.train is not set"),
    ],
)
def test_what_is_refused(tmp_path, settings, message):
    (tmp_path / "a.csv").write_text("review,stars,user,empty\ngood,1,1,\nbad,0,2,\n")
    with pytest.raises(ConfigError, match=message):
        load(tmp_path / "a.csv", **settings)


def test_a_trainer_of_tables_refuses_it(cli, reviews, tmp_path):
    done = cli(f"data.train={reviews}", "data.text=review", "data.label=mood", code=2)
    assert "Add trainer=transformers, or remove data.text" in done.err
    assert not (tmp_path / "runs").exists()


def test_a_model_of_tables_reads_its_numbers_whatever_it_names(cli, tmp_path):
    (tmp_path / "a.csv").write_text("size;price\n" + "".join(f"{n},125;{n},5\n" for n in range(1, 40)))
    cli("data.train=a.csv", "data.label=price", "run.name=a", "trainer.rounds=3")
    cli("task=predict", "task.model=a", "task.input=a.csv", "task.output=plain.csv")
    cli("task=predict", "task.model=a", "task.input=a.csv", "task.output=named.csv", "data.text=size")
    assert (tmp_path / "named.csv").read_text() == (tmp_path / "plain.csv").read_text()
