"""Files as people save them give the model and the predictions of the clean file."""

import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest

import framework
from devtools import stored


def csv(rows, **options):
    return rows.to_csv(index=False, **options)


def grouped(rows, separator):
    return rows.assign(body_mass_g=rows.body_mass_g.map(lambda mass: f"{mass:,.0f}".replace(",", separator), "ignore"))


def zipped(rows, path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("export/rows.csv", csv(rows))
        archive.writestr("__MACOSX/._rows.csv", b"\0")


def workbook(rows, path):
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame([["Penguins"]]).to_excel(book, header=False, index=False)
        rows.to_excel(book, index=False, startrow=2)


def partitioned(rows, path):
    for number, (year, part) in enumerate(rows.groupby((rows.year != rows.year.shift()).cumsum())):
        (folder := path / f"{number}/year={part.year.iloc[0]}").mkdir(parents=True)
        part.drop(columns="year").to_parquet(folder / f"part-{year}.parquet")
    (path / "_SUCCESS").touch()


TEXTS = {
    "semicolons and decimal commas": lambda rows: csv(rows, sep=";", decimal=","),
    "tabs": lambda rows: csv(rows, sep="\t"),
    "pipes": lambda rows: csv(rows, sep="|"),
    "thousands": lambda rows: csv(grouped(rows, ",")),
    "German thousands": lambda rows: csv(grouped(rows, "."), sep=";", decimal=","),
    "CRLF": lambda rows: csv(rows, lineterminator="\r\n"),
    "CR": lambda rows: csv(rows, lineterminator="\r"),
    "blank rows": lambda rows: csv(rows).replace("\nGentoo", "\n\n,,,,,,,\nGentoo", 3) + "\n\n",
    "a title": lambda rows: "Penguins, 2007 to 2009\n\n" + csv(rows),
    "padding": lambda rows: csv(rows).replace(",", " , "),
    **{f"gaps as {gap}": lambda rows, gap=gap: csv(rows, na_rep=gap) for gap in ("NA", "N/A", "null")},
}
FILES = {
    **{name: lambda rows, path, text=text: path.write_bytes(text(rows).encode()) for name, text in TEXTS.items()},
    **{
        encoding: lambda rows, path, encoding=encoding: path.write_bytes(csv(rows).encode(encoding))
        for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")
    },
    "rows.csv.gz": lambda rows, path: path.write_bytes(gzip.compress(csv(rows).encode())),
    "rows.zip": zipped,
    "rows.jsonl": lambda rows, path: rows.to_json(path, orient="records", lines=True),
    "rows.xlsx": workbook,
    "partitioned": partitioned,
}


@pytest.fixture(scope="module")
def rows(penguins):
    return pd.read_csv(penguins).replace({"Dream": "Rêve, l'île", "Biscoe": 'Bis"coe\nIsland'})


@pytest.fixture(scope="module")
def clean(rows, cli_in, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    rows.to_parquet(folder / "rows.parquet")
    cli_in(folder, "data.train=rows.parquet", "data.label=species", "trainer.rounds=3", "run.name=a")
    return stored.local(folder / "runs/a")


@pytest.mark.parametrize("form", FILES)
def test_a_form(cli, runs, rows, clean, tmp_path, form):
    path = tmp_path / form.replace("/", "")
    plain = {"Rêve, l'île": "Rêve", 'Bis"coe\nIsland': "Biscoe"} if form == "padding" else {}
    FILES[form](rows.replace(plain), path)
    cli(f"data.train={path}", "data.label=species", "trainer.rounds=3", "run.name=a")
    expected = framework.load(clean.url).predict(rows)
    assert framework.load(f"{runs.url}/a").predict(path).num_rows == len(rows)
    if plain:
        rows.replace(plain).to_parquet(path)
        assert (
            "already finished" in cli(f"data.train={path}", "data.label=species", "trainer.rounds=3", "run.name=a").err
        )
    else:
        assert stored.outcome(runs / "a") == stored.outcome(clean)
        assert framework.load(clean.url).predict(path) == expected


@pytest.fixture
def train(cli, tmp_path):
    def train(table, *settings, code=0):
        (tmp_path / "rows.csv").write_text(table if isinstance(table, str) else csv(table))
        return cli(
            "data.train=rows.csv", "data.label=species", "trainer.rounds=3", "task.format=json", *settings, code=code
        )

    return train


def test_names_in_another_case_or_with_refused_signs(train, rows, clean):
    shouted = rows.rename(columns=lambda name: f" {name.upper().replace('_', ' ')} ")
    assert train(shouted).json["metrics"] == stored.result(clean)["metrics"]
    assert framework.load(clean.url).predict(shouted) == framework.load(clean.url).predict(rows)
    odd = rows.rename(columns={"bill_length_mm": "bill [mm]", "year": "year<2010"})
    assert "bill [mm]" in framework.load(train(odd).json["url"]).model.importance()


@pytest.mark.parametrize("spelling", [("no", "yes"), ("False", "True"), ("FALSE", "TRUE")])
def test_labels_in_words(train, rows, spelling):
    is_adelie = (rows.species == "Adelie").astype(int)
    words = train(rows.assign(species=is_adelie.map(dict(enumerate(spelling))))).json
    assert words["metrics"] == train(rows.assign(species=is_adelie)).json["metrics"]
    assert framework.load(words["url"]).predict(rows[:1])["prediction"].to_pylist() == [spelling[1]]


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%Y-%m-%dT%H:%M:%SZ"]
)
def test_dates_become_features(train, spelling):
    days = pd.Series(pd.date_range("2021-01-01", periods=600))
    done = train(
        pd.DataFrame({"when": days.dt.strftime(spelling), "species": days.dt.weekday >= 5}), "trainer.rounds=9"
    )
    later = pd.DataFrame({"when": pd.to_datetime(["2030-03-01", "2030-03-02"])})
    assert list(framework.load(done.json["url"]).predict(later)["prediction"].to_pylist()) == ["False", "True"]


def test_what_was_read_and_what_looks_wrong(train, rows):
    table = rows.assign(row_id=range(len(rows)), leak=rows.species.str[:2], species=rows.species.where(rows.index > 2))
    err = train(table).err
    assert "3 rows have no label" in err
    assert "'row_id' looks like an identifier" in err
    assert "'leak' is nearly a copy of the label" in err
    assert all(
        part in err for part in ("3 category columns", "Label: species (multiclass", "Objective: multi:softprob")
    )
    assert "Warning" not in train(rows).err


def test_values_that_look_like_mistakes(train, rows):
    table = rows.assign(
        sex=rows.sex.where(rows.index > 0, "MALE"), bill_length_mm=rows.bill_length_mm.map("{} mm".format, "ignore")
    )
    err = train(table.assign(species=table.species.where(table.index < len(table) - 1, "Total"))).err
    assert all(part in err for part in ("both 'MALE' and 'male'", "a row of sums", "have a unit"))


AMBIGUITIES = {
    "data.day_first=true": (
        lambda rows: rows.assign(when=np.where(rows.index % 2, "01/02/2020", "03/04/2020")),
        "'when'",
    ),
    "data.missing=[unknown]": (lambda rows: csv(rows).replace("39.1", "unknown", 1), "'bill_length_mm'"),
    "data.repeated_names=number": (lambda rows: csv(rows).replace("year", "sex", 1), "'sex'"),
    "data.ragged_rows=skip": (lambda rows: csv(rows).replace("39.5,", "39.5,1,", 1), "row 3"),
    "data.decimal=,": (lambda rows: csv(grouped(rows[["species", "body_mass_g"]], "."), sep=";"), "'3.750'"),
}


@pytest.mark.parametrize("setting", AMBIGUITIES)
def test_an_ambiguity_names_its_place_and_its_setting(train, runs, rows, setting):
    spoil, place = AMBIGUITIES[setting]
    err = train(spoil(rows), code=2).err
    assert all(part in err for part in ("rows.csv", place, setting)), err
    assert "Correct the file" not in err
    assert not runs.files()
    train(spoil(rows), setting)


def test_a_library_s_message_of_several_sentences_gets_a_fix_too(cli, rows, tmp_path):
    (tmp_path / "cut.parquet").write_bytes(rows.to_parquet()[:-100])
    err = cli("data.train=cut.parquet", "data.label=species", code=2).err
    assert "magic bytes not found in footer. Either" in err
    assert "Correct the file" in err


LIMITS = {
    "columns": lambda: ",".join(f"c{n}" for n in range(100_001)).encode() + b"\n" + b"1," * 100_000 + b"1\n",
    "classes": lambda: b"a,species\n" + b"".join(b"1,c%d\n" % n for n in range(10_001)),
    "line of over": lambda: b"a,species\n" + b"x" * 2**24 + b",1\n",
    "unpacks to over": lambda: gzip.compress(bytes(2**26)) * 9,
}


@pytest.mark.parametrize("limit", LIMITS)
def test_a_limit(cli, tmp_path, limit):
    (tmp_path / "rows").write_bytes(LIMITS[limit]())
    assert limit in cli("data.train=rows", "data.label=species", code=2).err
