"""What reads a stored study: its page, its status, and its name as a model reference."""

import math
import random
import re
import shutil

import pytest

import framework
from devtools.stored import local
from framework.core.errors import ConfigError
from framework.models.reference import resolve, runs_behind
from framework.publishing.report import effects
from framework.publishing.report.study import study_page
from framework.runs.identity import Identity
from framework.runs.study import IDENTITY, Study, Trial, Winner
from framework.storage import Storage, Store
from framework.tasks.rankings import print_trials

ETA = "trainer.params.eta"
JSON = "task.format=json"


def study_in(root, trials=(), space=None, mode="max", winner=None):
    """The study `s`. Each trial is its parameters, its value and its state."""
    study = Study(root / "s")
    searched = {f"space.{key}": sweep for key, sweep in (space or {ETA: "tag(log,interval(0.01,0.3))"}).items()}
    Identity({"monitor.metric": "valid/auc", "monitor.mode": mode, **searched}, "study", IDENTITY).establish(root / "s")
    for number, (params, value, state) in enumerate(trials):
        error = "out of <b>memory</b>" if state == "failed" else None
        study.propose(number, params)
        study.record(Trial(number, study.run_of(number), params, value, 4, state, error))
    if winner is not None:
        study.declare(Winner(winner, study.run_of(winner), len(trials)))
    return study


TRIALS = [
    ({ETA: 0.01}, 0.6, "complete"),
    ({ETA: 0.123456789012}, 0.7, "complete"),
    ({ETA: 0.2}, 0.8, "pruned"),
    ({ETA: 0.3}, None, "failed"),
]


@pytest.fixture(scope="module")
def trained(cli_in, few_flights, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    cli_in(folder, *few_flights, "run.name=s-trial-1", "trainer.rounds=4", f"{ETA}=0.123456789012")
    return folder / "runs"


@pytest.fixture
def study(trained, runs, tmp_path):
    """A finished study, whose winner is a real run."""
    shutil.copytree(trained, tmp_path / "runs")
    return study_in(runs, TRIALS, winner=1)


def charts(page):
    return re.findall(r"<svg.*?</svg>", page, re.DOTALL)


def heights(chart):
    """Each trial's height in a chart, by its number."""
    return {int(number): float(y) for y, number in re.findall(r'cy="([\d.]+)"[^>]*><title>trial (\d+)', chart)}


def test_the_report_shows_the_winner_and_why_a_trial_failed(study, cli, tmp_path):
    cli("task=report", "run.name=s")
    page = (tmp_path / "report.html").read_text()
    assert "Winner: trial 1" in page
    assert "<b>0.123456789012</b>" in page
    assert "out of &lt;b&gt;memory&lt;/b&gt;" in page
    timeline, by_eta = charts(page)
    assert "log scale" in by_eta
    line = re.search(r'<polyline[^>]*points="([^"]*)"', timeline)[1].split()
    assert float(line[-1].partition(",")[2]) == heights(timeline)[1]  # the pruned trial's higher value does not count


@pytest.mark.parametrize(
    ("trials", "text"),
    [
        ([], "No trial is complete yet"),
        (TRIALS[3:], "No trial is complete yet"),
        (TRIALS[2:], "No trial is complete yet"),
        (TRIALS[:1], "Best so far: trial 0"),
        ([({ETA: 0.01 * (number + 1)}, 0.0, "complete") for number in range(12)], "These trials cannot tell"),
    ],
)
def test_a_page_with_little_to_show_says_so(runs, trials, text):
    page = study_page(study_in(runs, trials))
    assert text in page
    assert not re.search(r'="(None|nan|inf)"', page)


def test_choices_of_any_type_are_categories_and_stay_text(runs):
    choices = ["<i>", 1, True, None, [4, 8], {"a": 1}]
    trials = [({"k": choice}, 0.5 + number / 100, "complete") for number, choice in enumerate(choices)]
    page = study_page(study_in(runs, trials, {"k": "choice('<i>',1,true,null,[4,8],{a:1})"}))
    assert "<i>" not in page
    assert all(f">{label}</" in charts(page)[1] for label in ("&lt;i&gt;", "1", "true", "null", "[4,8]"))


@pytest.mark.parametrize(("mode", "outlier"), [("max", -1e9), ("min", 1e9)])
def test_an_outlier_does_not_flatten_the_other_values(runs, mode, outlier):
    trials = [({ETA: 0.1}, value, "complete") for value in (0.70, 0.71, 0.72, 0.73, outlier)]
    timeline = charts(study_page(study_in(runs, trials, mode=mode)))[0]
    assert heights(timeline)[0] - heights(timeline)[3] > 200
    assert ">worse<" in timeline


def test_a_best_setting_in_the_middle_matters_and_noise_does_not():
    draw = random.Random(0).random
    useful, useless = ([draw() for _ in range(200)] for _ in range(2))
    values = [-math.fabs(setting - 0.5) for setting in useful]
    assert effects.explained_share(effects.binned(useful), values) > 0.8
    assert effects.explained_share(effects.binned(useless), values) < 0.05


def test_pruned_trials_do_not_count_towards_an_effect(runs):
    complete = [({"k": number % 2}, 0.7 + number // 2 / 100, "complete") for number in range(12)]
    page = study_page(study_in(runs, complete + [({"k": 0}, 0.1, "pruned")] * 12, {"k": "choice(0,1)"}))
    assert "<td>0%</td>" in page


def test_the_table_prints_exact_values_and_keeps_a_prefix_that_is_needed(capsys):
    params = {ETA: 0.123456789012, "trainer.params.seed": None, "seed": [1, 2]}
    trials = [Trial(3, "s-trial-3", params, 0.7, 4, "complete"), Trial(0, "s-trial-0", params, None, 0, "failed")]
    print_trials("Trials", [trial.summary() for trial in trials], "valid/auc")
    _, header, _, first, second = map(str.split, capsys.readouterr().out.splitlines())
    assert header == ["rank", "trial", "state", "valid/auc", "steps", "eta", "trainer.params.seed", "seed", "run"]
    assert first == ["1", "3", "complete", "0.7", "4", "0.123456789012", "null", "[1,2]", "s-trial-3"]
    assert second[:4] == ["-", "0", "failed", "-"]


def test_status_shows_a_study_and_lists_it(study, cli, runs):
    shown = cli("task=status", "run.name=s", JSON).json
    assert (shown["name"], shown["status"], shown["best"]["run"]) == ("s", "finished", "s-trial-1")
    assert [trial["number"] for trial in shown["trials"]] == [1, 0, 2, 3]
    assert "0.123456789012" in cli("task=status", "run.name=s").out

    runs.put("theirs/study.json", b'{"sampler": "tpe"}')
    study.propose(4, {ETA: 0.1})
    assert cli("task=status", JSON).json["studies"] == [shown | {"status": "unfinished", "trials": 4}]
    assert re.search(r"Studies: 1\n.*\n.*\n *s +unfinished +4 +s-trial-1 +valid/auc 0.7", cli("task=status").out)


@pytest.mark.parametrize("named", [["run.name=s"], []])
def test_verify_lists_the_damage_of_a_study_and_of_its_winner(study, cli, runs, named):
    assert "Every stored hash matches" in cli("task=status", "task.verify=true", *named).out
    damaged = ["s/study.json", "s/trials/0.json", "s/trials/2.params.json", "s-trial-1/model/schema.json"]
    for name in damaged:
        runs.put(name, b"{")
    done = cli("task=status", "task.verify=true", *named, code=1)
    assert all(f"{name} " in done.err.partition("Found damage")[2] for name in damaged)


def test_a_lost_winner_is_reported(runs, cli):
    study_in(runs, TRIALS, winner=1)
    assert "s-trial-1, which is missing" in cli("task=status", "run.name=s", "task.verify=true", code=1).err
    with pytest.raises(ConfigError, match="was won by s-trial-1, but no model"):
        resolve("s", Storage(runs.url), "task.model")


def test_a_study_names_its_winner_in_every_form(study, runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    local(tmp_path).put("s/weights.bin", b"a folder that merely has the name")
    storage = Storage("runs")
    for reference in ("s", "runs/s", "runs/s/", study.folder.url, "s@4", "runs/s@4"):
        direct = "s-trial-1@4" if "@" in reference else "s-trial-1"
        assert dict(resolve(reference, storage, "key")) == dict(resolve(direct, storage, "key")), reference
        assert list(runs_behind(reference, storage, "key"))[-1].url == (runs / "s-trial-1").url
    with pytest.raises(ConfigError, match="s-trial-1 keeps no checkpoint of step 3"):
        resolve("s@3", storage, "key")


def test_a_study_in_a_bucket_names_its_winner(study, runs, s3, flights):
    for entry in runs.files():
        s3.put(entry.name, runs.get(entry.name))
    ours, theirs = (framework.load(url).predict(flights[:5]) for url in (f"{s3.url}/s", f"{runs.url}/s-trial-1"))
    assert ours.equals(theirs)


def test_the_tasks_take_a_study_for_its_winner(study, cli, few_flights):
    rows = few_flights[0].replace("data.train", "task.input")
    assert cli("task=predict", "run.name=s", rows, "task.output=out.csv", JSON).json["rows"] == 2046
    ours, theirs = cli("task=evaluate", "task.models=[s,s-trial-1]", rows, JSON).json["models"]
    assert ours["metrics"] == theirs["metrics"]
    assert (
        "was not split" in cli(*few_flights, "trainer.base_model=s", "trainer.rounds=1", "data.valid_fraction=0.4").err
    )


def test_a_study_is_published_as_its_winner_would_be(study, cli):
    versions = []
    for name, reference in (("a", "run.name=s"), ("b", "task.model=runs/s-trial-1")):
        done = cli("task=publish", reference, "publishing=registry", f"model.name={name}")
        assert "Reading the data of s-trial-1 again" in done.err
        (version,) = cli("task=status", f"model.name={name}", JSON).json["versions"]
        versions.append({key: version[key] for key in ("run", "metrics", "facts")})
    assert versions[0] == versions[1]
    assert versions[0]["run"] == "s-trial-1"


def test_a_study_without_a_winner_is_no_model(runs, cli):
    study_in(runs, TRIALS).folder.put("weights.bin", b"not a model")
    done = cli("task=publish", "task.model=runs/s", "publishing=registry", "model.name=m", code=2)
    assert re.search(r"no winner yet. Run its command again, or name .*runs/s-trial-1", done.err)


def test_a_study_that_is_being_extended_warns_once(study, cli):
    study.propose(4, {ETA: 0.1})
    done = cli("task=publish", "task.model=s", "publishing=registry", "model.name=m")
    assert done.err.count("is unfinished, so this is s-trial-1") == 1


def test_a_saved_folder_may_have_a_study_file_of_its_own(runs, tmp_path):
    folder = local(tmp_path / "saved")
    folder.put("weights.bin", b"weights")
    folder.put(IDENTITY, b'{"sampler": "tpe"}')
    assert "weights.bin" in resolve(folder.url, Storage(runs.url), "key")


def test_naming_a_run_asks_for_no_study(study, runs, monkeypatch):
    asked = []
    at = Store._at
    monkeypatch.setattr(Store, "_at", lambda store, name: asked.append(name) or at(store, name))
    resolve("s-trial-1", Storage(runs.url), "key")
    assert asked
    assert IDENTITY not in asked
