"""What a study searches, what it refuses, and what becomes of its winner."""

import shlex
import shutil
from statistics import fmean

import pytest

from devtools import stored
from devtools.saboteur import sabotage
from framework import HOOKS, Hook
from framework.runs import status

DEPTH = "trainer.params.max_depth=range(1,9)"


@pytest.fixture
def small(tune):
    return [*tune, "trainer.rounds=4", "task.trials=3"]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_only_the_winner_goes_out_and_its_command_reproduces_it(cli, runs, small, tmp_path, listener):
    going_out = ["publishing=registry", "model.name=m", "hooks.d.type=deliver", "hooks.d.destination=served"]
    told = ["hooks.w.type=webhook", f"hooks.w.url={listener.url}"]
    settings = [*small, DEPTH, "data.drop=['day']", "trainer.params.tree_method=hist,approx", *going_out, *told]
    shown = cli(*settings, "task.format=table").out
    result = cli(*settings).json
    best = result["best"]["run"]

    versions = cli("task=status", "model.name=m", "task.format=json").json["versions"]
    assert [version["run"] for version in versions] == [best]
    assert (tmp_path / "served/model.ubj").read_bytes() == stored.read(runs, f"{best}/model/model.ubj")
    assert [name for name in runs.folders() if runs.size(f"{name}/report.html")] == ["a", best]
    assert [message["task"] for message in listener.messages] == ["tune", "tune"]
    assert shown.splitlines()[3].split()[:3] == ["1", str(result["best"]["number"]), "complete"]

    words = shlex.split(shown.splitlines()[-1])
    assert words[:3] == ["python", "-m", "framework"]
    again = cli(*words[3:], "task.format=json").json
    assert (again["name"] != best, again.keys() & {"published", "delivered"}) == (True, set())
    assert stored.outcome(runs / again["name"]) == stored.outcome(runs / best)
    cli("task=predict", "task.model=a", f"task.input={small[1].partition('=')[2]}")


@pytest.mark.parametrize("seed", ["${task.seed}", "${...task.seed}", "${oc.select:task.seed,0}"])
def test_the_winners_command_keeps_what_settings_took_from_the_study(cli, runs, small, seed):
    settings = [*small, DEPTH, "task.seed=7", f"trainer.params.seed={seed}", "trainer.params.subsample=0.5"]
    settings += ["run.output_dir=out/${run.name}", "vars.api_token=${run.name}-hidden-5512"]
    best = cli(*settings).json["best"]["run"]
    words = shlex.split(cli(*settings, "task.format=table").out.splitlines()[-1])[3:]
    assert {"trainer.params.seed=7", "run.output_dir=out/a", "vars.api_token=***"} <= set(words)
    again = cli(*words, "task.format=json").json
    assert stored.outcome(runs / again["name"]) == stored.outcome(runs / best)


def test_the_winners_command_leaves_other_interpolations_to_their_files(cli, runs, small, tmp_path):
    experiment = """# @package _global_
vars: {rate: 0.2, job: "${hydra:job.name}", columns: [day], names: ["${run.name}"]}
data: {drop: "${vars.columns}"}
trainer: {params: {eta: "${vars.rate}"}}
hooks: {stop: {_target_: framework.hooks.early_stopping.EarlyStopping, patience: 9}}
"""
    write(tmp_path, {"far/experiment/e.yaml": experiment})
    settings = [f"hydra.searchpath=[file://{tmp_path}/far]", "+experiment=e", *small, DEPTH]
    best = cli(*settings).json["best"]["run"]
    words = shlex.split(cli(*settings, "task.format=table").out.splitlines()[-1])[3:]
    spelled_out = [word for word in words if word.startswith(("vars", "data.drop", "trainer.params.eta", "hooks"))]
    assert spelled_out == ["vars.names=['a']"]
    assert stored.outcome(runs / cli(*words, "task.format=json").json["name"]) == stored.outcome(runs / best)


def test_a_study_from_a_file(cli, runs, few_flights, tmp_path):
    experiment = """# @package _global_
defaults: [override /task: tune, override /publishing: registry]
task: {trials: 3}
run: {name: filed}
hooks: {serve: {type: deliver, destination: served}}
trainer: {rounds: 3, params: {max_depth: "${vars.depth}"}}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      vars.depth: range(1,9)
      trainer.params.eta: 0.7
      retention: glob(*,exclude=all)
"""
    write(tmp_path, {"mine/experiment/search.yaml": experiment})
    done = cli("--config-dir", "mine", "+experiment=search", *few_flights)
    assert "Warning: These" not in done.err
    result = cli("task=status", "run.name=filed", "task.format=json").json
    for trial in result["trials"]:
        settings = status.settings(runs / trial["run"])
        assert settings["trainer"]["params"]["max_depth"] == trial["params"]["vars.depth"]
        assert ("keep_best" in settings["retention"]) == (trial["params"]["retention"] == "best")
    again = cli(*shlex.split(done.out.splitlines()[-1])[3:], "task.format=json")
    assert ("Warning: These" in again.err, "delivered" in again.json) == (False, False)
    assert stored.outcome(runs / again.json["name"]) == stored.outcome(runs / result["best"]["run"])


def test_without_a_space_the_trainer_brings_one_and_the_study_keeps_it(cli, small, monkeypatch):
    settings = [*small, "run.name=null", "trainer.params.learning_rate=0.2"]
    first = cli(*settings).json
    assert first["name"].startswith("flights-tune-")
    assert "trainer.params.max_depth" in first["best"]["params"]
    assert "trainer.params.eta" not in first["best"]["params"]
    monkeypatch.setattr("framework.trainers.xgboost.trainer.XGBoostTrainer.search_space", lambda _: {"vars.a": "1,2"})
    extended = cli(*settings, "task.trials=4").json
    assert extended["trials"][:3] == first["trials"]
    assert extended["trials"][3]["params"].keys() == first["best"]["params"].keys()


def test_a_higher_metric_is_maximised(cli, small):
    result = cli(*small, DEPTH, "trainer.params.eval_metric=auc", "task.pruner=none").json
    assert (result["metric"], result["mode"]) == ("valid/auc", "max")
    assert result["best"]["value"] == max(trial["value"] for trial in result["trials"])


def test_failed_trials_are_recorded_and_the_study_goes_on(cli, small):
    settings = [*small, "task.trials=8", "trainer.params.subsample=2,0.5,0.9", "task.pruner=none"]
    trials = cli(*settings, *sabotage("raise", 2, run="-trial-7")).json["trials"]
    for trial in trials[:7]:
        assert (trial["state"] == "failed") == (trial["params"]["trainer.params.subsample"] == 2)
    assert {"failed", "complete"} == {trial["state"] for trial in trials[:7]}
    assert (trials[7]["state"], trials[7]["value"]) == ("failed", None)
    assert cli(*settings).json["trials"] == trials


def test_a_study_of_failures_has_no_winner_and_is_tried_again(cli, small):
    failed = cli(*small, DEPTH, "publishing=registry", *sabotage("raise", 2), code=1)
    assert (failed.json["best"], "RuntimeError: sabotaged" in failed.json["trials"][0]["error"]) == (None, True)
    assert cli(*small, DEPTH).json["best"]["state"] == "complete"


def test_cross_validation_scores_each_trial(cli, runs, small):
    result = cli(*small, DEPTH, "task.folds=2", "task.pruner=none", "publishing=registry").json
    for trial in result["trials"]:
        losses = [stored.result(runs / fold)["metrics"]["valid/logloss"] for fold in trial["folds"]]
        assert (len(set(losses)), trial["value"]) == (2, fmean(losses))
    best = result["best"]
    assert [trial["run"] for trial in result["trials"] if trial["run"] in runs.folders()] == [best["run"]]
    assert status.settings(runs / best["run"])["data"].get("folds") is None
    assert result["published"]["registry"]["version"] == 1


def test_the_winner_of_a_cross_validation_may_learn_from_all_rows(cli, runs, small):
    best = cli(*small, DEPTH, "task.trials=1", "task.folds=2", "data.valid_fraction=0").json["best"]
    assert (stored.result(runs / best["run"])["step"], stored.result(runs / best["run"])["metrics"]) == (4, {})


def test_a_trial_that_is_pruned_on_its_first_fold_skips_the_others(cli, study):
    trials = cli(*study, "task.trials=7", "task.folds=2").json["trials"]
    assert {(trial["state"], len(trial["folds"])) for trial in trials} == {("complete", 2), ("pruned", 1)}


def test_a_study_from_the_champion_keeps_its_base(cli, small, few_flights):
    cli(*few_flights, "trainer.rounds=1", "publishing=registry", "model.name=m")
    settings = [*small, DEPTH, "trainer.base_model=models:/m@champion", "publishing=registry", "model.name=m"]
    first = cli(*settings).json
    assert cli("task=status", "model.name=m", "task.format=json").json["champion"] == 2
    done = cli(*settings, "task.trials=4")
    assert done.json["trials"][:3] == first["trials"]
    assert "trainer.base_model=models:/m/1" in done.err


CHANGES = {
    "trainer.params.max_depth=range(1,8)": "space.trainer.params.max_depth: was",
    "trainer.params.eta=0.1,0.2": "space.trainer.params.eta: was not set",
    "trainer.params.eta=0.1": "trainer.params.eta: was not set",
    "trainer.rounds=5": "trainer.rounds: was 4, now 5",
    "data.drop=[temp]": "data.columns",
    "data.seed=1": "data.seed",
    "task.seed=1": "task.seed",
    "task.batch=2": "task.batch",
    "task.pruner=none": "task.pruner",
    "task.folds=2": "task.folds",
    "monitor.mode=max": "monitor.mode",
}


def test_other_settings_under_the_same_name_are_refused(cli, runs, small):
    cli(*small, DEPTH)
    before = stored.everything(runs)
    for change, expected in CHANGES.items():
        refused = cli(*small, DEPTH, change, "task.trials=5", code=2).err
        assert "The study 'a' was started with other data or settings" in refused
        assert expected in refused
    assert "is a study" in cli(*small[1:3], "run.name=a", code=2).err
    assert "is a run" in cli(*small, DEPTH, "run.name=a-trial-0", code=2).err
    assert stored.everything(runs) == before
    shutil.rmtree((runs / "a").url)
    assert "left from another study" in cli(*small, DEPTH, code=2).err


@pytest.mark.parametrize(
    "space", [[DEPTH, "data.train=b.csv"], ["data.train=a.csv,b.csv"], ["vars.d=a,b", "data.train=${vars.d}.csv"]]
)
def test_other_rows_are_refused_and_the_same_rows_in_another_file_are_not(cli, small, flights, tmp_path, space):
    for name in ("a.csv", "b.csv"):
        flights[:: 30 if name == "a.csv" else 20].to_csv(tmp_path / name, index=False)
    done = cli(*small, *space)
    assert ("Trials differ in" in done.err) == (DEPTH not in space)
    result = done.json
    flights[::20].to_csv(tmp_path / "b.csv", index=False, encoding="utf-8-sig", lineterminator="\r\n")
    assert cli(*small, *space).json == result
    flights[1::20].to_csv(tmp_path / "b.csv", index=False)
    assert "data.train" in cli(*small, *space, code=2).err
    (tmp_path / "b.csv").unlink()
    assert "no file found" in cli(*small, *space, "run.name=other", code=2).err


def test_an_option_whose_file_has_changed_is_refused(cli, small, tmp_path):
    option = "# @package trainer.params\nmax_depth: {}"
    write(tmp_path, {f"mine/size/{depth}deep.yaml": option.format(depth) for depth in (1, 2)})
    settings = ["--config-dir", "mine", *small, "size=glob(*)", "task.trials=1"]
    cli(*settings)
    write(tmp_path, {"mine/size/2deep.yaml": option.format(9)})
    assert 'size=2deep: was {"trainer.params.max_depth": 2}, now' in cli(*settings, code=2).err


@pytest.mark.parametrize("fate", ["changes", "vanishes"])
def test_input_that_does_not_last_stops_the_study_and_fails_no_trial(cli, small, flights, tmp_path, monkeypatch, fate):
    file = tmp_path / "rows.csv"

    class Meddler(Hook):
        def after_run(self, run):
            flights[1::20].to_csv(file, index=False) if fate == "changes" else file.unlink()

    monkeypatch.setattr(HOOKS, "_module_dict", {"meddler": Meddler})
    flights[::20].to_csv(file, index=False)
    settings = [*small, DEPTH, "data.train=rows.csv"]
    assert "with 1 of 3 trials done" in cli(*settings, "hooks.m.type=meddler", code=2).err
    flights[::20].to_csv(file, index=False)
    assert cli(*settings).json["trials"] == cli(*settings, "storage.url=other").json["trials"]


MISTAKES = {
    f"{DEPTH} data.label=lat": "Did you mean 'late'?",
    "trainer.params.max_dept=range(1,9)": "Did you mean 'max_depth'?",
    f"{DEPTH} data.valid_fraction=0": "no validation metric",
    f"{DEPTH} task.pruner=best": "task.pruner",
    f"{DEPTH} publishing=folder": "publishing.destination",
    f"{DEPTH} publishing=registry publishing.card_template=nowhere.j2": "nowhere.j2",
    "trainer.params.eta=interval(0.3,0.1)": "nothing to search",
    "trainer.params.eta=tag(log,interval(0,1))": "above 0",
    "trainer.params.eta=tag(lgo,interval(0.1,1))": "the only tag is log",
    "run.name=a,b": "needs one for all of its trials",
    "data.train=s3://me:hunter2hunter2@b/a.csv,b.csv": "holds a secret",
    "-m task=train,tune": "a command of its own",
    "-m task=tune,train": "needs one for all of its trials",
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_stores_nothing(cli, runs, few_flights, mistake):
    done = cli("task=tune", *few_flights, *mistake.split(), code=2)
    assert MISTAKES[mistake] in done.err
    assert "hunter2" not in done.err
    assert not runs.files()


@pytest.mark.slow
def test_a_network_is_tuned_too(cli, few_digits):
    assert "nothing to search" in cli("task=tune", *few_digits, code=2).err
    settings = ["task=tune", *few_digits, "task.trials=4", "task.format=json", "run.name=a"]
    settings += ["trainer.optimizer.lr=tag(log,interval(0.0001,0.1))", "trainer.batch_size=16,32"]
    cli(*settings, *sabotage("SIGTERM", 3, run="-trial-2"), code=143)
    assert cli(*settings).json == cli(*settings, "storage.url=other").json
