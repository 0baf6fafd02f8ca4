"""Provenance in the report and on cards, and which runs are ranked together."""

import html
import json
import platform
import re
import shutil
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from devtools.stored import local
from framework.runs import provenance

DATA = Path(__file__).parents[1] / "data"
SMALL = ("data.train=penguins.csv", "data.label=species", "trainer.rounds=2")
QUICK = (*SMALL, "hooks.report=null")


@pytest.fixture(autouse=True)
def penguins(tmp_path):
    return Path(shutil.copy(DATA / "penguins.csv", tmp_path))


def tables(page):
    """Each section's title, with the cells of its table's rows."""
    found = []
    for section in page.split("<section")[1:]:
        rows = [re.findall("<td.*?>(.*?)</td>", row) for row in re.findall("<tr>(<td.*)</tr>", section)]
        found.append((re.search("<h2>(.*)</h2>", section)[1], rows))
    return found


def test_a_runs_page_shows_its_attempts_and_tags_as_text(cli, runs):
    cli(*SMALL, "run.name=a", "run.tags.note=<b>bold</b>")
    page = runs.get("a/report.html").decode()
    recorded = provenance.latest(runs / "a")
    shown = {name: html.unescape(value) for name, value in dict(tables(page))["Provenance"]}
    assert shown["Command"] == f"<code>{recorded['command']}</code>"
    assert (shown["Host"], shown["User"]) == (recorded["host"], recorded["user"])
    assert f"xgboost {version('xgboost')}" in shown["Versions"]
    assert "note=&lt;b&gt;bold" in page
    assert "<b>bold" not in page


def test_the_page_of_an_older_run_says_that_it_has_no_record(cli, tmp_path):
    cli("task=report", f"storage.url={DATA}/format-1/runs", "run.name=finished")
    assert "has no record of how it was started" in (tmp_path / "report.html").read_text()


def test_tags_are_read_beside_a_path_that_is_not_utf_8(runs):
    settings = {"run": {"tags": {"team": "birds"}}, "data": {"train": "caf\udce9.csv"}}
    runs.put("a/config.yaml", yaml.safe_dump(settings).encode())
    assert provenance.tags(runs / "a") == {"team": "birds"}


def test_a_stored_claim_of_format_2_is_read():
    [attempt] = provenance.of_attempts(local(DATA / "format-2-claim"))
    assert attempt["environment"]["command"].endswith("'storage.options.secret=***'")
    assert attempt["environment"]["git"]["dirty"] is False
    assert attempt["environment"]["versions"]["xgboost"] == "3.2.0"


def test_only_runs_with_the_same_rows_and_metric_are_ranked(cli, penguins, tmp_path):
    (tmp_path / "fewer.csv").write_text("".join(penguins.read_text().splitlines(keepends=True)[:-9]))
    own = {
        "slow": ["trainer.params.eta=0.1", "run.tags.team=birds"],
        "quick": ["trainer.params.eta=0.9"],
        "other-split": ["data.seed=1"],
        "other-rows": ["data.train=fewer.csv"],
        "other-label": ["data.label=island"],
        "other-metric": ["trainer.params.eval_metric=merror"],
        "given-a": ["data.valid=fewer.csv", "trainer.params.eta=0.1"],
        "given-b": ["data.valid=fewer.csv", "data.train=fewer.csv"],
    }
    for name, settings in own.items():
        cli(*QUICK, f"run.name={name}", *settings)
    cli("task=report")
    *ranked, (title, rest) = tables((tmp_path / "report.html").read_text())
    assert [[row[:2] for row in rows] for _, rows in ranked] == [
        [["1", "given-b"], ["2", "given-a"]],
        [["1", "quick"], ["2", "slow"]],
    ]
    assert "team=birds" in ranked[1][1][1][2]
    assert title == "Runs without a rank"
    assert [row[0] for row in rest] == ["other-label", "other-metric", "other-rows", "other-split"]


def test_a_sweep_ranks_within_each_split(cli):
    out = cli("-m", *QUICK, "data.seed=0,1", "trainer.params.eta=0.1,0.9").out
    assert out.count("2 jobs, lowest valid/mlogloss first") == 2
    ranks = re.findall(r"^(\d) +\S+ +(\d) +(\S+)", out, re.MULTILINE)
    assert ranks == [("1", "0", "0.9"), ("2", "0", "0.1"), ("1", "1", "0.9"), ("2", "1", "0.1")]
    out = cli("-m", *QUICK, "data.seed=0,1", "trainer.params.eta=0.1").out
    assert "Not ranked" in out
    assert "first" not in out


def test_evaluate_shows_models_side_by_side(cli):
    cli(*QUICK, "run.name=kind")
    cli(*QUICK, "run.name=mass", "data.label=body_mass_g")
    arguments = ("task=evaluate", "task.models=[kind,mass]", "task.input=penguins.csv")
    _, header, _, *rows = map(str.split, cli(*arguments).out.splitlines()[:5])
    for row, model in zip(rows, cli(*arguments, "task.format=json").json["models"], strict=True):
        shown = {name: cell for name, cell in zip(header, row, strict=True) if cell != "-"}
        figures = {name: f"{value:.5g}" for name, value in model["metrics"].items()}
        assert shown == {"model": model["model"], "rows": str(model["rows"]), **figures}


def test_a_card_has_the_versions_that_trained_and_nothing_of_the_machine(cli, hub, runs, monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "private-host")
    monkeypatch.setenv("LOGNAME", "private-user")
    trained_with = platform.python_version()
    settings = (*SMALL, "run.name=a", "run.tags.note=private-tag", "model.name=m")
    cli(*settings)
    monkeypatch.setattr("platform.python_version", lambda: "3.99.0")
    cli(*settings, "publishing=[registry,huggingface]")

    folder = json.loads(runs.get("models/m/versions/1.json"))["folder"]
    for card in (hub.files("me/a")["README.md"], runs.get(f"models/m/{folder}/README.md")):
        assert f"Versions: python {trained_with}, durable-training" in card.decode()
        assert f"xgboost {version('xgboost')}" in card.decode()
    assert not [name for name, content in hub.files("me/a").items() if re.search(b"private-|-m framework", content)]

    # Another machine trains the same model, and `task=publish` sends it once more.
    head = hub.repos["me/a"].refs["main"]
    cli(*settings, "run.name=b", "publishing=[registry,huggingface]", "publishing.repo_id=a")
    cli("task=publish", "task.model=b", "publishing=huggingface", "publishing.repo_id=a")
    assert hub.repos["me/a"].refs["main"] == head
    assert [entry.name for entry in runs.files("models/m/versions")] == ["1.json"]


def test_tagging_a_run_does_not_change_who_trained_it(cli, penguins, monkeypatch):
    command = (f"data.train={penguins}", "data.label=species", "run.name=r", "hooks.report=null")

    def user_after(user, *settings):
        monkeypatch.setenv("LOGNAME", user)
        cli(*command, *settings)
        return cli("task=status", "run.name=r", "task.format=json").json["environment"]["user"]

    assert user_after("first", "trainer.rounds=2") == "first"
    assert user_after("tagger", "trainer.rounds=2", "run.tags.stage=live") == "first"
    assert user_after("extender", "trainer.rounds=3") == "extender"


def test_runs_with_other_columns_are_ranked_on_the_same_file_and_other_losses_are_not(cli, penguins):
    sweep = ("-m", f"data.train={penguins}", f"data.valid={penguins}", "trainer.rounds=2", "hooks.report=null")
    quantiles = ("trainer.params.objective=reg:quantileerror", "trainer.params.quantile_alpha=0.05,0.5")

    assert "2 jobs, lowest valid/mlogloss first" in cli(*sweep, "data.label=species", "data.drop=[island],[year]").out
    unranked = cli(*sweep, "data.label=body_mass_g", *quantiles).out
    assert "Not ranked" in unranked and "lowest" not in unranked
