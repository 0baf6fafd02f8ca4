"""A rerun with nothing to do and the jobs of a sweep do not read the data again, unless it has changed."""

import os
import shutil
import signal
import threading

import pytest

from devtools import stored
from framework import HOOKS, Hook
from framework.data import dataset
from framework.data.versions import InputVersion
from framework.trainers.xgboost import boosting

FINISHED = "is already finished"


@pytest.fixture
def table(flights, tmp_path):
    flights[::20].to_csv(tmp_path / "a.csv", index=False)
    return ["data.train=a.csv", "data.label=late", "trainer.rounds=3"]


def counted(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: calls.append(arguments) or function(*arguments))
    return calls


@pytest.fixture
def reads(monkeypatch):
    return counted(monkeypatch, dataset, "read_batches")


def change_one_label(path):
    """The file keeps its size and its time of modification."""
    before, text = path.stat(), path.read_bytes()
    path.write_bytes(text.replace(b",0\n", b",1\n", 1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("name", ["run.name=a", "run.name=null"])
def test_a_finished_run_is_recognised_without_reading(cli, runs, table, reads, name):
    first = cli(*table, name, "task.format=json").json
    before = stored.everything(runs)
    again = cli(*table, name, "task.format=json")
    assert FINISHED in again.err
    assert again.json == {key: value for key, value in first.items() if key != "paused_seconds"}
    assert (len(reads), stored.everything(runs)) == (1, before)


def test_a_named_run_is_recognised_on_another_machine_without_xgboost(cli, command, s3, table, tmp_path):
    cli(*table, "storage=s3", "run.name=a")
    shutil.rmtree(tmp_path / ".framework")
    shutil.copy(tmp_path / "a.csv", tmp_path / "copy")
    (tmp_path / "copy").replace(tmp_path / "a.csv")
    done = command(*table, "storage=s3", "run.name=a", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert FINISHED in done.err
    assert "hydra" in done.imported
    assert not done.imported & {"xgboost", "pyarrow"}


def test_remote_input_is_not_downloaded_again_until_it_changes(cli, s3, link, table, tmp_path):
    s3.put("rows/a.csv", tmp_path / "a.csv")
    for number, url in enumerate([f"{s3.url}/rows/a.csv", f"{s3.url}/rows", f"{s3.url}/rows/*.csv"]):
        settings = [*table, f"data.train={url}", f"run.name=a{number}"]
        cli(*settings)
        link.requests.clear()
        assert FINISHED in cli(*settings).err
        assert not [request for request in link.requests if request.method == "GET" and request.path.endswith(".csv")]
        change_one_label(tmp_path / "a.csv")
        s3.put("rows/a.csv", tmp_path / "a.csv")
        assert "data.train: was" in cli(*settings, code=2).err


@pytest.mark.parametrize(
    "change", ["trainer.params.eta=0.1", "data.drop=[month]", "data.seed=1", "hooks.early_stopping.patience=2"]
)
def test_other_settings_are_still_refused(cli, table, change):
    cli(*table, "run.name=a")
    assert "other data or settings" in cli(*table, "run.name=a", change, code=2).err


def test_changed_input_is_still_noticed(cli, runs, table, tmp_path):
    cli(*table, "run.name=a")
    cli(*table)
    change_one_label(tmp_path / "a.csv")
    assert "data.train: was" in cli(*table, "run.name=a", code=2).err
    assert FINISHED not in cli(*table).err
    assert len(runs.folders()) == 3


def test_a_renamed_partition_and_another_base_model_are_noticed(cli, table, tmp_path):
    (tmp_path / "rows/shift=1").mkdir(parents=True)
    shutil.copy(tmp_path / "a.csv", tmp_path / "rows/shift=1")
    cli(*table, "run.name=a", "data.train=rows")
    (tmp_path / "rows/shift=1").rename(tmp_path / "rows/shift=2")
    assert "data.train: was" in cli(*table, "run.name=a", "data.train=rows", code=2).err

    cli(*table, "run.name=base")
    cli(*table, "run.name=b", "trainer.base_model=runs/base")
    cli(*table, "run.name=base", "trainer.rounds=4")
    assert "trainer.base_model: was" in cli(*table, "run.name=b", "trainer.base_model=runs/base", code=2).err


@HOOKS.register_module("relabelling")
class Relabelling(Hook):
    def after_step(self, run):
        if run.step == 1:
            change_one_label(run.output_dir.parents[2] / "a.csv")


def test_input_that_changes_during_a_run_is_not_taken_for_its_own(cli, table):
    cli(*table, "run.name=a", "+hooks.mine.type=relabelling")
    assert "data.train: was" in cli(*table, "run.name=a", code=2).err


@pytest.mark.parametrize("damage", [(b'"total_steps": 3', b'"total_steps": 2'), (b'"format": 1', b'"format": 9')])
def test_a_bad_note_only_costs_the_reading(cli, runs, table, reads, tmp_path, damage):
    cli(*table, "run.name=a")
    shutil.rmtree(tmp_path / ".framework")
    runs.put("a/cache/plan.json", stored.read(runs, "a/cache/plan.json").replace(*damage))
    assert FINISHED in cli(*table, "run.name=a").err
    assert len(reads) == 2


@pytest.mark.parametrize("lost", ["a/model/model.ubj", "the whole run"])
def test_a_noted_run_that_has_work_after_all_is_read_and_repaired(cli, runs, table, lost):
    cli(*table, "run.name=a")
    before = stored.outcome(runs / "a"), runs.get("a/insights.json")
    shutil.rmtree(runs.path) if lost == "the whole run" else runs.delete([lost])
    cli(*table, "run.name=a")
    assert (stored.outcome(runs / "a"), runs.get("a/insights.json")) == before


PLUGIN = """
import os
from framework import TRAINERS
from framework.trainers.xgboost.trainer import XGBoostTrainer

@TRAINERS.register_module("mine")
class Mine(XGBoostTrainer):
    {promise}
    def prepare(self, setup):
        self._params["eta"] = {eta}
        return super().prepare(setup)
"""


@pytest.fixture
def with_plugin(command, table, tmp_path):
    """Runs the command under a trainer that sets `eta` itself, and returns the name of the run."""

    def run(*settings, eta, promise="reads_only_data = True", env=None):
        (tmp_path / "mine.py").write_text(PLUGIN.format(eta=eta, promise=promise))
        plugin = ["custom_imports=[mine]", "trainer.type=mine", "hooks.report=null", "task.format=json"]
        return command(*table, *plugin, *settings, env={"PYTHONDONTWRITEBYTECODE": "1", **(env or {})}).json["name"]

    return run


def test_a_change_to_the_trainers_code_is_noticed(with_plugin):
    assert with_plugin(eta=0.3) != with_plugin(eta=0.1)


def test_a_subclass_does_not_inherit_the_promise_to_read_only_data(with_plugin):
    first, second = (
        with_plugin(eta="float(os.environ['ETA'])", promise="", env={"ETA": eta}) for eta in ("0.3", "0.1")
    )
    assert first != second


def test_a_note_that_no_longer_holds_does_not_refuse_a_new_run(cli, runs, table, monkeypatch):
    cli(*table, "run.name=a")
    monkeypatch.setattr(boosting, "parse_metrics", lambda line: {"valid/error": 0.5})  # as another XGBoost might
    cli(*table, "run.name=b")
    assert "valid/error" in stored.history(runs / "b")[0]


def test_runs_that_differ_only_in_their_files_keep_a_note_each(cli, table, reads, flights, tmp_path):
    flights[1::20].to_csv(tmp_path / "b.csv", index=False)
    for _ in range(2):
        cli(*table[1:], "-m", "data.train=a.csv,b.csv")
    assert len(reads) == 2


def test_a_bad_setting_with_keys_of_two_types_gets_its_own_error(cli, table):
    assert "monotone_constraints" in cli(*table, "+trainer.params.monotone_constraints={0:1,temp:1}", code=2).err


def test_input_that_is_out_of_reach_at_the_end_fails_no_run(cli, s3, link, table, tmp_path, monkeypatch):
    s3.put("rows/a.csv", tmp_path / "a.csv")
    read = dataset._read

    def read_and_lose_access(*arguments):
        rows = read(*arguments)
        link.rule = lambda request: "denied"
        return rows

    monkeypatch.setattr(dataset, "_read", read_and_lose_access)
    assert cli(*table, f"data.train={s3.url}/rows", "task.format=json").json["status"] == "finished"


def test_a_signal_does_not_wait_for_the_input_to_be_hashed(cli, runs, table, monkeypatch):
    has_ended, outlasted = threading.Event(), []

    def hash_slowly(version):
        os.kill(os.getpid(), signal.SIGTERM)
        outlasted.append(not has_ended.wait(30))

    monkeypatch.setattr(InputVersion, "content_hash", hash_slowly)
    cli(*table, "run.name=a", code=143)
    has_ended.set()
    assert not any(outlasted)
    assert runs.get("a/model/model.ubj")


def test_a_sweep_reads_once_and_gives_the_models_of_single_runs(cli, runs, table, reads, monkeypatch):
    builds = counted(monkeypatch, boosting, "matrices_of")
    methods, bins = ["hist", "approx"], [8, 64]
    cli(*table, "trainer.params.subsample=0.5", "-m", "trainer.params.max_bin=8,64", "trainer.params.seed=1,2,3")
    assert (len(reads), len([call for call in builds if len(call[2]) > 100])) == (1, 2)
    cli(*table, "-m", "trainer.params.max_bin=8,64", "trainer.params.tree_method=hist,approx")
    singles = [[f"trainer.params.max_bin={n}", f"trainer.params.tree_method={m}"] for n in bins for m in methods]
    singles.append(["trainer.params.subsample=0.5", "trainer.params.max_bin=64", "trainer.params.seed=3"])
    for settings in singles:
        name = cli(*table, *settings, "storage.url=alone", "task.format=json").json["name"]
        assert stored.outcome(runs.parent / "alone" / name) == stored.outcome(runs / name)


def test_a_sweep_resumes_each_job_from_its_own_margins(cli, runs, table):
    sweep = [*table, "-m", "trainer.params.eta=0.1,0.2,0.3", "trainer.rounds=9", "hooks.checkpoint.every_n_steps=1"]
    cli(*sweep, "storage.url=unbroken")
    for eta in (0.1, 0.2):  # the third job starts afresh, on matrices that two resumes have used
        single = [*table, f"trainer.params.eta={eta}"]
        name = cli(*single, "trainer.rounds=9", "storage.url=unbroken", "task.format=json").json["name"]
        cli(*single, f"run.name={name}")
    assert cli(*sweep).err.count("from step 3 ") == 2
    for name in runs.folders():
        assert stored.outcome(runs / name) == stored.outcome(runs.parent / "unbroken" / name)


@pytest.mark.parametrize("varied", ["data.seed=1,2", "trainer.params.objective=binary:logistic,reg:squarederror"])
def test_a_sweep_reads_again_where_the_rows_would_differ(cli, table, reads, varied):
    cli(*table, "-m", varied)
    assert len(reads) == 2


def test_a_sweep_notices_input_that_changes_between_jobs(cli, table, reads):
    cli(*table, "+hooks.mine.type=relabelling", "-m", "trainer.params.eta=0.1,0.2")
    assert len(reads) == 2


def test_a_plugin_that_changes_its_rows_leaves_the_next_job_alone(tmp_path):
    from framework import DataSettings, Setup, Storage
    from framework.core import reuse

    setup = Setup(DataSettings(), Storage(), tmp_path)
    with reuse.between_jobs():
        dataset.load_dataset(setup).train.labels[:] = 7
        assert dataset.load_dataset(setup).train.labels.max() == 1
