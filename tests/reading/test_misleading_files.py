"""A file that can be misread gets a message that names the setting, and that setting then reads it."""

import json
import re
import shlex
import zipfile

import numpy as np
import pandas as pd
import pytest

NUMBERS = "".join(f"{n % 7},{100 + n},{n % 13}.5,{n % 2}\n" for n in range(1, 61))


def test_a_file_without_a_header(cli, fit, predict, save):
    save("t.csv", "6,148,31.5,1\n" + NUMBERS)
    assert "data.header=false" in fit("t.csv", "data.label=3", code=2).err.partition("Error")[2]
    assert "data.header=false" in fit("t.csv", "data.label=1", "run.name=lossy").err
    assert "Read 61 training" in fit("t.csv", "data.label=3", "data.header=false").err
    assert "data.header=false" in fit(save("u.csv", "5.1,setosa\n4.9,other\n" * 9), "data.label=x", code=2).err


def test_columns_aligned_with_spaces(fit, save):
    save("t.data", "".join(f"  {line.replace(',', '   ')}\n" for line in NUMBERS.split()))
    settings = ["data.label=3", "data.header=false"]
    assert "data.delimiter=whitespace" in fit("t.data", *settings, code=2).err
    assert "3 numeric columns" in fit("t.data", *settings, "data.delimiter=whitespace").err


def test_a_column_of_names(fit, save):
    rows = pd.DataFrame({"name": [f"model {n % 150}" for n in range(200)], "y": np.arange(200) % 9 + 0.5, "x": 1})
    assert "data.drop=[name]" in fit(save("t.csv", rows)).err


def test_codes_with_leading_zeros(fit, predict, save):
    save("t.csv", "code,y\n" + "02134,0\n2134,1\n" * 30)
    assert "data.text_columns=[code]" in fit("t.csv", "run.name=merged").err
    fit("t.csv", "data.text_columns=[code]")
    assert predict("t.csv")[:2] == [0, 1]


def test_numbers_that_a_float32_merges(fit, save):
    err = fit(save("t.csv", "day,y\n" + "20240111,0\n20240112,1\n20240113,0\n" * 30)).err
    assert all(part in err for part in ("'day'", "float32", "data.text_columns=[day]"))
    assert "stay apart" not in fit(save("t.csv", "big,y\n" + "30000000,0\n40000000,1\n" * 30), "run.name=apart").err


@pytest.mark.parametrize("file", ["t.csv", "t.parquet"])
def test_large_whole_numbers_are_distinct_classes(fit, predict, save, file):
    classes = [2**53, 2**53 + 1, 2**53 + 2]
    fit(save(file, pd.DataFrame({"x": [0, 1, 2] * 30, "y": classes * 30})), "data.problem=classification")
    assert predict(file)[:3] == classes


def test_a_label_that_loses_values(fit, save):
    err = fit(save("t.csv", "x,y\n" + "".join(f"{n % 5},{1016777217 + n % 5}\n" for n in range(60)))).err
    assert "The label 'y' has values that are too large" in err
    save("v.csv", "x,y\n" + "1,1.1\n2,1.10\n3,1.2\n" * 20)
    assert "'1.1' and '1.10' as one class" in fit("v.csv", "data.problem=classification", "run.name=two").err
    assert "multiclass: 1.1, 1.10, 1.2" in fit("v.csv", "data.text_columns=[y]", "run.name=three").err


def test_a_class_called_na(cli, fit, predict, save):
    save("t.csv", "a,y\n" + "0,AS\n1,EU\n2,NA\n" * 30)
    err = fit("t.csv", "run.name=two").err
    assert all(part in err for part in ("30 rows have no label", "'NA'", "data.literal_columns=[y]"))
    fit("t.csv", "data.literal_columns=[y]")
    assert predict("t.csv")[:3] == ["AS", "EU", "NA"]
    assert cli("task=evaluate", "task.models=m", "task.input=t.csv", "task.format=json").json["models"][0]["rows"] == 90


def test_a_class_without_validation_rows(fit, save):
    save("t.csv", "a,y\n0,rare\n" + "1,a\n2,b\n" * 30)
    err = fit(
        "t.csv", "data.valid_fraction=0.2", "data.split=last", "trainer.params.eval_metric=auc", "trainer.rounds=2"
    ).err
    assert err.index("no validation rows of the class 'rare'") < err.index("step 1/")


def test_survival_aft_is_refused_by_name(fit, save):
    assert "survival:aft is not supported" in fit("t.csv", "trainer.params.objective=survival:aft", code=2).err


@pytest.mark.parametrize("names", [["y", "w", "a"], [0, 1, 2]])
def test_a_header_and_index_under_sagemaker(command, save, tmp_path, names):
    save("input/config/hyperparameters.json", '{"num_round": "2"}')
    save("input/config/inputdataconfig.json", json.dumps({"train": {"ContentType": "text/csv"}}))
    save("input/data/train/d.csv", pd.DataFrame(np.arange(300).reshape(100, 3) % 7, columns=names).to_csv())
    assert "is a header" in command("platform=sagemaker", env={"SAGEMAKER_BASE_DIR": str(tmp_path)}, code=2).err


def test_an_index_as_the_label(fit, save):
    save("t.csv", pd.DataFrame({"x": np.arange(100) % 7}).to_csv(header=False))
    assert "counts the rows" in fit("t.csv", "data.header=false", "data.label=0").err


def test_a_header_that_begins_like_a_comment(fit, save):
    rows = "".join(f"{n % 5},{n % 3}.5\n" for n in range(60))
    err = fit(save("t.csv", "# of rooms,y\n" + rows)).err
    assert all(part in err for part in ("Read 60 training", "column: # of rooms"))
    assert "Read 60 training" in fit(save("u.csv", "# made by me, today\nrooms,y\n" + rows), "run.name=u").err


def test_a_file_that_is_not_utf_8(fit, save):
    save("t.csv", ("city,y\n" + "Шиш,0\nЛяды,1\n" * 30).encode("cp1251"))
    assert "data.encoding" in fit("t.csv", "run.name=misread").err
    assert "data.encoding" not in fit("t.csv", "data.encoding=cp1251").err


@pytest.mark.parametrize(
    "stray", ["not measured because the sensor was away for repair " * 2 + "again", "n/a, it's [off]"]
)
def test_the_advice_for_a_stray_word_can_be_followed(fit, save, stray):
    save("t.csv", pd.DataFrame({"x": [stray, "?", *range(60)], "y": np.arange(62) + 0.5}))
    advice = re.search(r"call it missing with (.*), or train", fit("t.csv", "data.missing=[?]", code=2).err)[1]
    assert "1 numeric column" in fit("t.csv", *shlex.split(advice)).err


def test_ranking_libsvm_without_groups(fit, save):
    save("t.svm", "1 0:1\n0 0:2\n" * 9)
    assert "qid:" in fit("t.svm", "data.label=label", "trainer.params.objective=rank:ndcg", code=2).err


@pytest.mark.parametrize("place", ["folder", "folder.zip"])
def test_what_is_skipped_is_logged_and_tables_are_not(fit, save, tmp_path, place):
    tables = ["a.csv", "licenses_2024.csv", "license.csv", "readme_scores.tsv"]
    others = ["README", "LICENSE-2.0.txt", "notes.md", "_old.csv", "meta.json"]
    with zipfile.ZipFile(tmp_path / "folder.zip", "w") as archive:
        for name in tables + others:
            text = "x,y\n1,0\n2,1\n".replace(",", "\t" if "tsv" in name else ",") if name in tables else "Some words."
            archive.writestr(name, text)
            save(f"folder/{name}", text)
    err = fit(place).err
    assert "Read 8 training" in err
    assert all(name in err for name in others)


def test_settings_without_effect_are_named(fit, save):
    save("t.csv", pd.DataFrame({"x": np.arange(60) % 7, "new": 1, "y": np.arange(60) % 5 + 0.5}))
    fit("t.csv", "data.drop=new", "run.name=base")
    settings = ["data.text_columns=x", "data.problem=classification", "data.valid=t.csv", "data.seed=3"]
    err = fit("t.csv", "trainer.base_model=base", *settings).err
    assert "lacks the columns new" in err
    assert all(
        f"{key} has no effect" in err for key in ("data.text_columns", "data.problem=classification", "data.seed")
    )


def test_predictions_never_replace_a_file_of_their_input(cli, fit, save, tmp_path):
    fit(save("rows/a.csv", "x,y\n" + "1,0\n2,1\n" * 9))
    assert (
        "would be lost" in cli("task=predict", "task.model=m", "task.input=rows", "task.output=rows/a.csv", code=2).err
    )
    assert (tmp_path / "rows/a.csv").read_text().startswith("x,y")


def test_a_linked_folder_is_not_skipped_silently(fit, save, tmp_path):
    for name in ("rows/a.csv", "elsewhere/b.csv"):
        save(name, "x,y\n" + "1,0\n2,1\n" * 9)
    (tmp_path / "rows/more").symlink_to(tmp_path / "elsewhere")
    assert "more is a link" in fit("rows").err


def test_validation_rows_that_are_training_rows(fit, save):
    rows = pd.DataFrame({"x": np.arange(100) / 7, "y": np.arange(100) % 2})
    save("v.csv", rows[70:])
    assert "10 of its 30 rows are also in data.train" in fit(save("t.csv", rows[:80]), "data.valid=v.csv").err
    assert "also in data.train" not in fit(save("t.csv", rows[:70]), "data.valid=v.csv", "run.name=apart").err


@pytest.mark.parametrize("content", ["", "x,y\n1,\n2,\n", "x,y\n1,0\n2,1,3\n", "x,z\n1,0\n"])
def test_an_error_names_the_file_once(fit, save, content):
    assert fit(save("table.csv", content), code=2).err.count("table.csv") == 1
