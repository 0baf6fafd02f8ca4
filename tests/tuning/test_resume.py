"""A study that is stopped anywhere ends with the trials, the pruning and the winner of an unbroken one."""

import shutil

import pytest

from devtools import stored
from devtools.saboteur import sabotage
from framework import StorageError, Store


def assert_same(result, runs, unbroken):
    expected, expected_runs = unbroken
    assert result == expected
    for trial in expected["trials"]:
        assert stored.outcome(runs / trial["run"]) == stored.outcome(expected_runs / trial["run"])


def test_the_unbroken_study_prunes_and_names_its_best(unbroken):
    result, runs = unbroken
    complete = [trial for trial in result["trials"] if trial["state"] == "complete"]
    pruned = [trial for trial in result["trials"] if trial["state"] == "pruned"]
    assert [trial["number"] for trial in result["trials"]] == list(range(13))
    assert {trial["steps"] for trial in complete} == {16}
    assert pruned
    assert all(trial["steps"] < 16 for trial in pruned)
    assert result["best"] == min(complete, key=lambda trial: trial["value"])
    assert len({str(trial["params"]) for trial in result["trials"]}) == 13
    for trial in result["trials"]:
        assert stored.result(runs / trial["run"])["metrics"]["valid/logloss"] == trial["value"]


def test_a_kill_within_a_trial(command, cli, runs, study, unbroken, tmp_path):
    number = unbroken[0]["best"]["number"]
    saving = "hooks.checkpoint.every_n_steps=1"
    command(*study, saving, *sabotage("SIGKILL", 7, run=f"-trial-{number}"), code=-9)
    shutil.rmtree(tmp_path / ".framework")
    done = cli(*study, saving)
    assert f"a-trial-{number} from step 6 " in done.err
    assert_same(done.json, runs, unbroken)


def test_a_signal_at_the_step_that_prunes(cli, runs, study, unbroken):
    trial = next(trial for trial in unbroken[0]["trials"] if trial["state"] == "pruned")
    stopped = cli(*study, *sabotage("SIGTERM", trial["steps"], run=f"-trial-{trial['number']}"), code=143)
    assert (stopped.out, f"with {trial['number']} of 13 trials done" in stopped.err) == ("", True)
    assert_same(cli(*study).json, runs, unbroken)


@pytest.mark.parametrize(
    "writes", [pytest.param(range(1, 500, 1), marks=pytest.mark.slow, id="each"), range(1, 500, 23)]
)
def test_storage_fails_again_and_again(cli, runs, study, unbroken, monkeypatch, writes):
    """Each rerun gets some writes further, and then loses its storage for good."""
    left = [0]

    def failing(method):
        def write(store, *arguments):
            if store.url.startswith(runs.url):
                left[0] -= 1
                if left[0] < 0:
                    raise StorageError("The store is gone.")
            return method(store, *arguments)

        return write

    for name in ("put", "create"):
        monkeypatch.setattr(Store, name, failing(getattr(Store, name)))
    codes = []
    for allowed in writes:
        left[0] = allowed
        done = cli(*study, code=None)
        codes.append(done.code)
        if done.code != 3:
            break
    assert (len(codes) > 3, codes[-1]) == (True, 0)
    assert_same(done.json, runs, unbroken)


def test_raising_the_trials_extends_it(cli, runs, study, unbroken):
    first = cli(*study, "task.trials=11").json
    assert first["trials"] == unbroken[0]["trials"][:11]
    done = cli(*study)
    assert done.err.count("Starting ") == 2
    assert_same(done.json, runs, unbroken)
    assert "has done 13 trials" in cli(*study, "task.trials=12", code=2).err


def test_a_batch_that_was_cut_short_is_extended_as_a_whole_one(cli, study):
    batched = [*study, "trainer.rounds=4", "task.batch=5"]
    cli(*batched, "task.trials=11")
    assert cli(*batched).json["trials"] == cli(*batched, "storage.url=whole").json["trials"]


def test_a_finished_study_is_rerun_without_data_engine_or_sampler(command, study, unbroken, tmp_path):
    shutil.copytree(unbroken[1].url, tmp_path / "runs")
    before = stored.everything(stored.local(tmp_path / "runs"))
    done = command(*study, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.json == unbroken[0]
    assert "hydra" in done.imported
    assert not done.imported & {"optuna", "xgboost"}
    assert stored.everything(stored.local(tmp_path / "runs")) == before


def test_a_damaged_record_is_named_and_made_again(cli, runs, study, unbroken, tmp_path):
    shutil.copytree(unbroken[1].url, tmp_path / "runs")
    runs.put("a/trials/3.json", b"{}")
    assert "trials/3.json is damaged. Delete that file" in cli(*study, code=1).err
    runs.delete(["a/trials/3.json"])
    assert_same(cli(*study).json, runs, unbroken)


def test_on_s3_an_outage_is_exit_3_and_fails_no_trial(cli, s3, link, study, quick_retries):
    small = [*study, "storage=s3", "task.trials=3"]
    link.rule = lambda request: "denied" if request.method == "PUT" and "a-trial-1" in request.path else None
    cli(*small, code=3)
    link.rule = lambda request: None
    assert cli(*small).json["trials"] == cli(*small, "storage=local").json["trials"]
