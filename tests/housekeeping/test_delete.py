"""What `task=delete` chooses, what it leaves, and what it refuses."""

import json
import shutil
from pathlib import Path

import pytest

from devtools import stored
from devtools.saboteur import sabotage

DATA = Path(__file__).parents[1] / "data"
DAY = 86400


@pytest.fixture
def delete(cli):
    return lambda *settings, code=0: cli("task=delete", "task.confirm=true", "task.format=json", *settings, code=code)


def names(entries):
    return [entry["name"] for entry in entries]


def test_it_lists_first_and_deletes_on_confirmation(copy_run, cli, delete, runs):
    copy_run("a"), copy_run("ab")
    before = stored.everything(runs)
    listed = cli("task=delete", "run.name=a", "task.format=json").json
    own = stored.everything(runs / "a")
    assert (listed["files"], listed["bytes"]) == (len(own), sum(map(len, own.values())))
    assert "Add task.confirm=true" in cli("task=delete", "run.name=a").out
    assert stored.everything(runs) == before
    assert delete("run.name=a").json == listed | {"confirmed": True}
    assert runs.folders() == ["ab"] and stored.everything(runs / "ab") == own


@pytest.mark.parametrize(
    ("settings", "left"),
    [
        (["task.match=old-*"], ["new-1", "other"]),
        (["task.older_than=30d"], ["new-1", "old-2"]),
        (["task.older_than=1.5h"], ["new-1"]),
        (["task.match=old-*", "task.older_than=4w"], ["new-1", "old-2", "other"]),
        (["task.match=none*"], ["new-1", "old-1", "old-2", "other"]),
    ],
)
def test_choosing_by_name_and_age(copy_run, age, delete, runs, settings, left):
    for name, seconds in {"new-1": 0, "old-1": 31 * DAY, "old-2": 7200, "other": 40 * DAY}.items():
        copy_run(name), age(name, seconds)
    delete(*settings)
    assert runs.folders() == left


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ([], "takes either"),
        (["run.name=a", "task.older_than=1d"], "takes either"),
        (["task.match=''"], "is empty"),
        (["task.older_than=30"], "such as 30d"),
        (["task.older_than=-1d"], "such as 30d"),
        (["task.match=*", "model.name=m"], "never a model's versions"),
        (["run.name=aa"], "Did you mean 'a'?"),
        (["run.name=models"], "reserved"),
    ],
)
def test_mistakes_delete_nothing(copy_run, delete, runs, settings, complaint):
    copy_run("a")
    before = stored.everything(runs)
    assert complaint in delete(*settings, code=2).err
    assert stored.everything(runs) == before


def test_a_name_from_the_users_config_is_named_and_can_be_set_aside(copy_run, delete, runs, tmp_path):
    copy_run("a"), copy_run("b")
    (tmp_path / "config.yaml").write_text("run: {name: a}")
    refusal = delete("task.match=b", "--config-dir", str(tmp_path), code=2).err
    assert "run.name, which is 'a'" in refusal
    assert "add run.name=null" in refusal
    delete("task.match=b", "run.name=null", "--config-dir", str(tmp_path))
    assert runs.folders() == ["a"]


@pytest.mark.parametrize("with_output", [False, True])
def test_foreign_files_stay(copy_run, delete, runs, with_output):
    copy_run("a")
    foreign = [
        "attempts/why.txt",
        "checkpoints/mine.ckpt",
        "model/NOTES.md",
        "notes.txt",
        "replaced/attempt-1/model.ubj",
    ]
    others = {"data/identity.json": b'{"name": "mine"}', "data/config.yaml": b"", "data/attempts/1.json": b"{}"}
    for name in (*foreign, "output/plot.png"):
        runs.put(f"a/{name}", b"mine")
    for name, content in others.items():
        runs.put(name, content)
    [run] = delete("task.match=*", f"task.with_output={with_output}").json["runs"]
    assert run["foreign"] == sorted(foreign if with_output else [*foreign, "output/plot.png"])
    assert stored.everything(runs) == others | {f"a/{name}": b"mine" for name in run["foreign"]}
    assert "there is no run" in delete("run.name=data", code=2).err


def test_an_export_that_no_ledger_lists_yet_goes_too(copy_run, delete, runs):
    (copy_run("a") / "attempts/1.ledger.json").unlink()
    runs.put("a/checkpoints/.1f.framework-partial", b"")
    delete("run.name=a")
    assert runs.folders() == []


def test_links_are_not_followed(copy_run, delete, runs, tmp_path):
    outside = shutil.copytree(copy_run("a"), tmp_path / "outside")
    before = stored.everything(stored.local(outside))
    shutil.rmtree(tmp_path / "runs/a/output")
    (tmp_path / "runs/a/output").symlink_to(outside / "output")
    shutil.rmtree(copy_run("b") / "checkpoints")
    (tmp_path / "runs/b/checkpoints").symlink_to(outside / "checkpoints")
    (tmp_path / "runs/c").symlink_to(outside)
    result = delete("task.match=*", "task.with_output=true").json
    assert (names(result["runs"]), names(result["kept"])) == (["a"], ["b", "c"])
    assert stored.everything(stored.local(outside)) == before


def test_a_run_of_a_later_release_stays(copy_run, delete, runs):
    identity = copy_run("a") / "identity.json"
    identity.write_text(json.dumps({**json.loads(identity.read_text()), "format": 99}))
    assert "Upgrade" in delete("task.match=*").json["kept"][0]["reason"]
    assert runs.get("a/result.json")


def test_a_live_run_is_refused_and_goes_on(copy_run, paused, delete, runs):
    copy_run("b")
    with paused("a") as attempt:
        assert "it is alive" in delete("run.name=a", code=4).err
        result = delete("task.match=*").json
        assert (names(result["runs"]), names(result["kept"])) == (["b"], ["a"])
    assert attempt.outcome.exit_code == 0


@pytest.mark.usefixtures("quick_beats")
def test_a_live_run_whose_clock_is_behind_is_refused(paused, delete, runs, monkeypatch):
    monkeypatch.setattr("framework.runs.heartbeat.DEAD_AFTER_SECONDS", -1)  # every beat looks old
    monkeypatch.setattr("framework.runs.heartbeat.LEASE_SECONDS", 1)
    with paused("a") as attempt:
        assert "it is alive" in delete("run.name=a", code=4).err
    assert attempt.outcome.exit_code == 0


def test_a_version_outlives_its_run(cli, train, delete, runs, penguins):
    cli(*train, "run.name=a", "publishing=registry", "model.name=m")
    evaluate = ["task=evaluate", "task.models=[models:/m/1]", f"task.input={penguins}", "task.format=json"]
    before = stored.everything(runs / "models"), cli(*evaluate).json
    delete("task.match=*")
    assert runs.folders() == ["models"]
    assert (stored.everything(runs / "models"), cli(*evaluate).json) == before
    cli(*train, "run.name=b", "trainer.base_model=models:/m@champion", "publishing=registry", "model.name=m")


@pytest.mark.parametrize(("number", "stays"), [(1, True), (2, False)])
def test_only_a_version_of_format_1_needs_its_run(delete, runs, tmp_path, number, stays):
    shutil.copytree(DATA / f"format-{number}-visits/unbroken", tmp_path / "runs")
    kept = delete("task.match=*").json["kept"]
    assert ["models:/visits/1 has format 1" in each["reason"] for each in kept] == [True] * stays
    assert len(runs.folders()) == 1 + stays


def test_only_the_unfinished_cycle_needs_its_run(cli, delete, runs, flights, tmp_path):
    (tmp_path / "inbox").mkdir()
    loop = ["task=incremental", "task.inbox=inbox", "task.settle_seconds=0", "model.name=m", "data.label=late"]
    loop += ["trainer.rounds=4", "hooks.report=null", "task.format=json"]
    flights[::40].to_parquet(tmp_path / "inbox/1.parquet", index=False)
    cli(*loop)
    flights[1::40].to_parquet(tmp_path / "inbox/2.parquet", index=False)
    cli(*loop, *sabotage("SIGTERM", 2), code=143)
    result = delete("task.match=*").json
    assert [name[:9] for name in names(result["runs"])] == ["m-cycle-1"]
    assert ["unfinished cycle 2" in each["reason"] for each in result["kept"]] == [True]
    resumed = cli(*loop)
    assert "from step 2" in resumed.err and resumed.json["version"] == 2


@pytest.mark.parametrize("reference", ["a", "runs/a@4", "runs/a/model"])
def test_an_unfinished_run_needs_its_base(copy_run, cli, train, delete, runs, reference):
    copy_run("a"), copy_run("aa")
    command = [*train, "run.name=b", f"trainer.base_model={reference}"]
    cli(*command, *sabotage("SIGTERM", 2), code=143)
    assert "the unfinished run b names it as trainer.base_model" in delete("run.name=a", code=2).err
    assert names(delete("task.match=a*").json["runs"]) == ["aa"]
    assert names(cli("task=delete", "task.match=*", "task.format=json").json["runs"]) == ["a", "b"]
    cli(*command)
    delete("run.name=a")


def test_a_study_keeps_its_winner_and_goes_as_a_whole(study, copy_run, cli, delete, runs):
    copy_run("s-trial-7")  # the study has no such trial
    winner = json.loads(runs.get("s/best.json"))["run"]
    assert "winner of the study s" in delete(f"run.name={winner}", code=2).err
    assert names(delete("task.match='s-trial-[01]'").json["kept"]) == [winner]
    assert "already finished" in cli(*study).err
    assert names(delete("run.name=s").json["runs"]) == ["s", winner]
    assert runs.folders() == ["s-trial-7"]


def test_an_unfinished_study_keeps_its_trials(study, delete, runs, age):
    runs.delete(["s/best.json"])
    for name in ("s", "s-trial-0", "s-trial-1"):
        age(name, DAY)
    assert names(delete("task.match=s-*").json["kept"]) == ["s-trial-0", "s-trial-1"]
    delete("task.older_than=1h")
    assert runs.folders() == []


def test_a_study_stays_whole_if_one_of_its_runs_is_needed(study, cli, train, delete, runs):
    cli(*train, "run.name=b", "trainer.base_model=s-trial-1", *sabotage("raise", 2), code=1)
    before = stored.everything(runs)
    assert "its run s-trial-1 stays, since the unfinished run b" in delete("run.name=s", code=2).err
    assert names(delete("task.match=s*").json["kept"]) == ["s", "s-trial-0", "s-trial-1"]
    assert stored.everything(runs) == before


@pytest.mark.parametrize("is_begun_elsewhere", [False, True])
def test_the_name_is_free_and_old_output_is_not_uploaded(cli, train, delete, runs, tmp_path, is_begun_elsewhere):
    cli(*train, "run.name=a")
    before = stored.outcome(runs / "a")
    [output] = tmp_path.glob(".framework/a-*/output")
    (output / "old.txt").write_text("old")
    delete("run.name=a")
    if is_begun_elsewhere:
        cli(*train, "run.name=a", "run.work_dir=elsewhere", "trainer.rounds=2")
    assert "already finished" not in cli(*train, "run.name=a").err
    assert stored.outcome(runs / "a") == before and runs.get("a/output/old.txt") is None


def test_a_resume_still_uploads_what_the_last_attempt_left(cli, train, runs, tmp_path):
    cli(*train, "run.name=a", "trainer.rounds=2")
    [output] = tmp_path.glob(".framework/a-*/output")
    (output / "late.txt").write_text("late")
    cli(*train, "run.name=a")
    assert runs.get("a/output/late.txt") == b"late"
