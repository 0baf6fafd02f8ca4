"""`task=incremental`, on real flights month by month."""

import json
import shutil
import signal
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

import pandas as pd
import pyarrow as pa
import pytest
import xgboost

import framework
from devtools import stored
from devtools.command import wait_for
from devtools.saboteur import sabotage
from framework.config import Composer
from framework.config.job import build_job
from framework.models.versions.registered_model import RegisteredModel
from framework.publishing.labels import check_labels
from framework.tasks.incremental.components import EnoughRows
from framework.testing import FaultyStorage

LOOP = ["task=incremental", "model.name=m", "task.inbox=inbox", "task.settle_seconds=0", "task.format=json"]
FLIGHTS = [*LOOP, "data.label=late", "trainer.rounds=6"]
ALWAYS = "gate.conditions=[]"


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


@pytest.fixture
def arrive(inbox, flights):
    def arrive(month, name=None, change=lambda rows: rows):
        rows, path = change(flights[flights.month == month]), inbox / (name or f"{month}.csv")
        rows.to_parquet(path) if path.suffix == ".parquet" else rows.to_csv(path, index=False)
        return len(rows)

    return arrive


def versions(root):
    described = RegisteredModel(root, "m").describe()
    fields = ("version", "parent", "promoted", "files", "batches", "metrics")
    return described["champion"], [{name: version[name] for name in fields} for version in described["versions"]]


def rounds_in(root, version):
    return xgboost.Booster(
        model_file=bytearray(RegisteredModel(root, "m").files(version)["model.ubj"])
    ).num_boosted_rounds()


def test_the_loop_grows_the_champion_and_rejects_shuffled_labels(cli, arrive, inbox, runs):
    assert cli(*FLIGHTS).json["status"] == "waiting"
    first = arrive(1)
    assert f"{first:,} unused rows" in cli(*FLIGHTS, "task.min_rows=2000").err
    assert not runs.files()
    arrive(2, "2.parquet")
    assert cli(*FLIGHTS, "task.min_rows=2000").json["batches"] == ["1.csv", "2.parquet"]
    for month in (3, 4):
        arrive(month)
        cli(*FLIGHTS)
    before = stored.everything(runs / "models/m/files")
    arrive(5, change=lambda rows: rows.assign(late=rows.late.sample(frac=1, random_state=0).to_numpy()))
    rejected = cli(*FLIGHTS, "trainer.rounds=30").json
    assert (rejected["promoted"], rejected["champion"]) == (False, 3)
    assert not rejected["published"]["registry"]["gate"]["labels"]["holds"]
    assert rejected["published"]["registry"]["gate"]["rows"] > 1400, "the rows of earlier cycles must be judged too"
    arrive(6)
    assert cli(*FLIGHTS).json.items() >= {"version": 5, "parent": 3, "batches": ["6.csv"], "promoted": True}.items()
    assert rounds_in(runs, 5) == 24
    assert stored.everything(runs / "models/m/files").items() > before.items()


def test_new_labels_are_doubted_only_on_evidence(cli, arrive, runs, flights):
    arrive(1, change=lambda rows: flights[::3])
    cli(*FLIGHTS, "trainer.rounds=30")
    model, rows = framework.load("models:/m/1", storage_url=runs.url).model, pa.table(flights[1::3])
    shuffled = pa.table(flights[1::3].assign(late=flights.late[1::3].sample(frac=1, random_state=0).to_numpy()))
    unsure = abs(model.scores(rows)[:, 1] - 0.5) < 0.05
    cases = {"true": rows, "shuffled": shuffled, "too few": shuffled[:12], "hard": shuffled.filter(unsure)}
    verdicts = {name: check_labels(model, model, [table], len(table))["holds"] for name, table in cases.items()}
    assert verdicts == {"true": True, "shuffled": False, "too few": True, "hard": True}


def test_each_batch_is_used_once(cli, arrive, inbox, runs, flights):
    arrive(1)
    arrive(1, "copy.csv")
    assert cli(*FLIGHTS).json["batches"] == ["1.csv"]
    (inbox / "1.csv").rename(inbox / "renamed.csv")
    arrive(1, "saved again.parquet")
    arrive(2, "2.csv.part")
    (inbox / "empty.csv").touch()
    flights[:0].to_csv(inbox / "header.csv", index=False)
    with (inbox / "3.csv").open("w") as file:
        flights[flights.month == 3][:500].to_csv(file, index=False)
        file.flush()
        assert cli(*FLIGHTS).json["status"] == "waiting"
    cli(*FLIGHTS)
    total = arrive(3)
    cli(*FLIGHTS)
    assert [[batch["rows"] for batch in each["batches"]] for each in versions(runs)[1]][1:] == [[500], [total - 500]]


def test_bad_batches_are_named_and_block_nothing(cli, arrive, inbox, runs):
    arrive(1)
    cli(*FLIGHTS)
    arrive(2, "lacks.csv", lambda rows: rows.drop(columns="distance"))
    arrive(3, "class.csv", lambda rows: rows.assign(late=rows.late * 2))
    arrive(4, "cut.parquet")
    (inbox / "cut.parquet").write_bytes((inbox / "cut.parquet").read_bytes()[:-50])
    arrive(5, "few.csv", lambda rows: rows[(rows.late == 1) & (rows.origin == "LGA")].iloc[:, ::-1].assign(extra=1))
    done = cli(*FLIGHTS)
    assert done.json["batches"] == ["few.csv"]
    assert done.json["left_out"].keys() == {"lacks.csv", "class.csv", "cut.parquet"}
    assert done.json["left_out"]["cut.parquet"].startswith(f"cannot read {inbox}/cut.parquet: ")
    assert "lacks.csv is left out: The data lacks the model's column 'distance'" in done.err
    assert RegisteredModel(runs, "m").files(1)["schema.json"] == RegisteredModel(runs, "m").files(2)["schema.json"]


def test_a_refit_takes_new_classes_and_does_not_grow(cli, inbox, runs, penguins):
    rows = pd.read_csv(penguins)
    settings = [*LOOP, "data.label=species", "trainer.rounds=5"]
    rows[rows.species != "Gentoo"].to_csv(inbox / "a.csv", index=False)
    cli(*settings)
    rows[rows.species == "Gentoo"].to_parquet(inbox / "b.parquet")
    assert "does not know" in cli(*settings).json["left_out"]["b.parquet"]
    assert cli(*settings, "task.warm_start.type=refit").json.items() >= {"promoted": True, "parent": 1}.items()
    assert framework.load("models:/m@champion", storage_url=runs.url).classes == ["Adelie", "Chinstrap", "Gentoo"]
    assert rounds_in(runs, 2) == 5


def test_a_champion_from_plain_training_and_fixed_rows(cli, arrive, few_flights, hub, runs):
    cli(*few_flights, "trainer.rounds=2", "trainer.params.eta=0.05", "publishing=registry", "model.name=m")
    arrive(7, change=lambda rows: rows.rename(columns=str.upper))
    done = cli(*LOOP, few_flights[0].replace("train", "valid", 1), "publishing=huggingface", "publishing.repo_id=m")
    assert done.json["published"]["registry"]["gate"]["rows"] > 2046
    assert hub.files("me/m")["model.ubj"] == RegisteredModel(runs, "m").files(2)["model.ubj"]


@pytest.mark.slow
def test_a_crash_at_any_operation_gives_the_versions_of_an_unbroken_cycle(cli, arrive, runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = [*FLIGHTS, ALWAYS, "trainer.params.subsample=0.7", "hooks.sync=null", "hooks.report=null"]
    arrive(1, change=lambda rows: rows[:300])
    cli(*settings)
    shutil.copytree(tmp_path / "runs", tmp_path / "start")
    arrive(2, change=lambda rows: rows[:300])
    cli(*settings)
    expected, [composed], writes = versions(runs), Composer().jobs(settings, sweeping=False)[0], []
    for last in range(100):

        def crash(operation, last=last):
            writes.extend([operation] if operation.name in ("put", "create") else [])
            if len(writes) > last:
                raise framework.StorageError("crash")
            return operation.perform()

        shutil.rmtree(tmp_path / "runs")
        shutil.copytree(tmp_path / "start", tmp_path / "runs")
        writes.clear()
        job = build_job(composed.config)
        with monkeypatch.context() as faulty, suppress(framework.StorageError):
            storage = FaultyStorage(runs.url, crash)
            faulty.setitem(framework.config.job._BUILDERS, "storage", lambda *_, storage=storage: storage)
            job.task.run(replace(job, storage=storage))
            break
        cli(*settings)
        assert versions(runs) == expected, writes[last].arguments[0]
    assert 15 < last < 99


def test_a_kill_and_a_second_process_on_s3(command, cli, arrive, inbox, s3, runs, tmp_path):
    settings = [*FLIGHTS, "hooks.checkpoint.every_n_steps=1", "trainer.params.subsample=0.7"]
    arrive(1)
    cli(*settings)
    s3.put("inbox/1.csv", inbox / "1.csv")
    settings += ["storage=s3", f"task.inbox={s3.url}/inbox"]
    command(*settings, *sabotage("SIGKILL", 3), code=-9)
    s3.delete(["inbox/1.csv"])
    stalled = command.start(*settings, "run.work_dir=other", *sabotage("stall", 5))
    wait_for(lambda: (tmp_path / "stalled").exists())
    assert "from step 4 " in cli(*settings).err
    (tmp_path / "stalled").unlink()
    stalled.finish(4)
    assert versions(s3) == versions(runs)


def test_watching(command, arrive, runs):
    running = command.start(*FLIGHTS, "task.watch=true", "task.poll_seconds=0.1", "task.settle_seconds=0.2")
    for month in (1, 2):
        arrive(month)
        running.wait_for_line(rf"(?s)Version {month} of m.*Waiting")
    running.process.send_signal(signal.SIGTERM)
    running.finish(143)
    assert len(versions(runs)[1]) == 2


@pytest.mark.parametrize(
    ("window", "time", "is_open"),
    [("22:00-06:00", "06:00", True), ("22:00-06:00", "06:01", False), ("22:00-06:00", "23:30", True),
     ("9:00-17:00", "08:59", False), ("9:00-17:00", "09:00", True)],
)  # fmt: skip
def test_the_window(window, time, is_open):
    assert (EnoughRows(1, window).reason_to_wait(1, datetime.strptime(time, "%H:%M")) is None) == is_open


@framework.TRIGGERS.register_module("never")
class Never(framework.Trigger):
    def reason_to_wait(self, unused_rows, now):
        return "it is never time"


@framework.GATES.register_module("closed")
class Closed(framework.Gate):
    def decide(self, release, champion):
        return {"promoted": False, "reason": "Closed."}


def test_settings_and_replaced_components(cli, arrive, runs):
    arrive(1)
    later = datetime.now() + timedelta(hours=2)
    assert "outside task.window" in cli(*FLIGHTS, f"task.window={later:%H}:00-{later:%H}:30").err
    assert "HH:MM" in cli(*FLIGHTS, "task.window=night", code=2).err
    assert "data.label" in cli(*LOOP, code=2).err
    assert "subsample" in cli(*FLIGHTS, "trainer.params.subsample=5", code=2).err
    assert "never time" in cli(*FLIGHTS, "task.trigger.type=never").err
    assert not runs.files()
    assert cli(*FLIGHTS, "gate.type=closed").json["champion"] is None


def test_images_from_mining_to_the_next_version(cli, inbox, digits, runs, tmp_path):
    settings = [*LOOP, "trainer=mmcv", "trainer.epochs=1", "trainer.model.channels=[4,8]", ALWAYS]
    for path in digits.glob("*/*0.png"):
        stored.local(tmp_path / "first").put(f"{path.parent.name}/{path.name}", path)
    shutil.make_archive(str(inbox / "first"), "zip", tmp_path / "first")
    assert cli(*settings).json["version"] == 1
    mining = ["miner=threshold", "miner.threshold=0.9", "task.hard_folder=hard"]
    cli("task=predict", "task.model=models:/m@champion", f"task.input={digits}/3/*1.png", *mining)
    count = len(list((tmp_path / "hard").iterdir()))
    (tmp_path / "hard").rename(inbox / "3")
    (inbox / "3/cut.png").write_bytes(next((inbox / "3").iterdir()).read_bytes()[:40])
    done = cli(*settings).json
    assert (done["parent"], len(done["batches"]), list(done["left_out"])) == (1, count, ["3/cut.png"])
    assert json.loads(RegisteredModel(runs, "m").files(2)["schema.json"])["classes"] == list("0123456789")
    assert cli(*settings).json["status"] == "waiting"


def test_rows_of_a_file_that_is_labelled_further_count_once(cli, arrive, runs):
    total = arrive(1, change=lambda rows: rows.assign(late=rows.late.where(rows.index % 2 == 0)))
    cli(*FLIGHTS)
    arrive(1, change=lambda rows: rows[::-1])
    cli(*FLIGHTS)
    arrive(1, "sorted.csv", lambda rows: rows.sort_values("distance"))
    assert cli(*FLIGHTS).json["status"] == "waiting"
    assert sum(batch["rows"] for version in versions(runs)[1] for batch in version["batches"]) == total


def test_a_batch_that_the_trainer_refuses_blocks_nothing(cli, arrive):
    counts = [*LOOP, "data.label=distance", "trainer.rounds=3", "trainer.params.objective=count:poisson"]
    arrive(1)
    cli(*counts)
    arrive(2, change=lambda rows: rows.assign(distance=-rows.distance))
    assert list(cli(*counts).json["left_out"]) == ["2.csv"]
    arrive(3)
    assert cli(*counts).json["batches"] == ["3.csv"]
    arrive(4)
    cli(*counts, "trainer.params.subsample=5", code=2)


def test_a_refit_keeps_the_problem_and_its_classes(cli, arrive, runs):
    def in_classes(names):
        return lambda rows: rows.assign(late=rows.pop("origin").map(names).astype("Int64")).dropna(subset="late")

    refit = [*FLIGHTS, "task.warm_start={type:refit,cycles:1}", ALWAYS]
    arrive(1, change=in_classes({"EWR": 0, "JFK": 1, "LGA": 2}))
    cli(*refit)
    arrive(2, change=in_classes({"EWR": 0, "JFK": 7, "LGA": 2}))
    assert "would lose the class '1'" in cli(*refit).json["reason"]
    cli(*refit, "task.warm_start.cycles=2", "data.drop=[temp]", "data.text_columns=[day]")
    schema = framework.load("models:/m/2", storage_url=runs.url).model.schema
    assert (schema.classes, "temp" in schema.columns, "day" in schema.categories) == ([0, 1, 2, 7], False, True)


def test_a_refit_gathers_the_rows_of_near_misses(cli, arrive, runs):
    for month in (1, 2):
        arrive(month)
        cli(*FLIGHTS, "task.warm_start=refit", "gate.conditions=[{metric:auc,operator:gt,threshold:0.99}]")
    first, second = (version["facts"]["training_rows"] for version in RegisteredModel(runs, "m").versions().values())
    assert second > 1.5 * first


def test_a_failed_report_is_made_up_for_and_the_repo_is_the_models(cli, arrive, listener, hub):
    settings = [*FLIGHTS, "hooks.tell.type=webhook", f"hooks.tell.url={listener.url}", "hooks.tell.tries=1"]
    arrive(1)
    listener.status_for = lambda call: 500
    cli(*settings, "publishing=huggingface", code=3)
    listener.status_for = lambda call: 200
    for _ in range(2):
        cli(*settings, "publishing=huggingface")
    assert [message["result"]["version"] for message in listener.messages] == [1]
    assert list(hub.repos) == ["me/m"]
