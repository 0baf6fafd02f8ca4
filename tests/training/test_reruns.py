import pytest

from devtools import stored


def test_a_finished_run_trains_and_writes_nothing(command, s3, few_flights):
    command.defaults = [*few_flights, "storage=s3", "trainer.rounds=5", "task.format=json"]
    first = command().json
    before = stored.everything(s3)
    again = command()
    assert "nothing to train" in again.err
    assert (again.json["url"], again.json["metrics"]) == (first["url"], first["metrics"])
    assert stored.everything(s3) == before


def test_more_rounds_extend_a_named_run(command, cli, runs, few_flights):
    settings = [*few_flights, "trainer.params.subsample=0.6"]
    cli(*settings, "run.name=whole", "trainer.rounds=20")
    cli(*settings, "run.name=a", "trainer.rounds=8")
    assert "from step 8 " in command(*settings, "run.name=a", "trainer.rounds=20").err
    assert stored.outcome(runs / "a") == stored.outcome(runs / "whole")
    assert "has done 20 steps" in command(*settings, "run.name=a", "trainer.rounds=10", code=2).err


def test_a_run_that_stopped_early_is_not_extended(cli, runs, few_flights):
    settings = [*few_flights, "run.name=a", "hooks.early_stopping.patience=2"]
    cli(*settings)
    before = stored.everything(runs)
    assert "nothing to train" in cli(*settings, "trainer.rounds=500").err
    assert stored.everything(runs) == before


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("trainer.params.max_depth=3", "trainer.params.max_depth: was not set, now 3"),
        ("data.valid_fraction=0.3", "data.valid_fraction: was 0.2, now 0.3"),
        ("data.drop=[temp]", "data.columns"),
        ("hooks.early_stopping.patience=3", "hooks.early_stopping.patience"),
    ],
)
def test_other_settings_are_refused(cli, runs, few_flights, change, named):
    cli(*few_flights, "run.name=a", "trainer.rounds=2")
    before = stored.everything(runs)
    assert named in cli(*few_flights, "run.name=a", "trainer.rounds=2", change, code=2).err
    assert stored.everything(runs) == before


def test_identity_follows_the_values_and_not_the_file(command, cli, flights, tmp_path):
    rows, settings = flights[::20].copy(), ["data.label=late", "run.name=a", "trainer.rounds=2"]
    rows.to_parquet(tmp_path / "first.parquet")
    rows.to_csv(tmp_path / "same.csv", index=False)
    rows.iloc[5, rows.columns.get_loc("distance")] += 1
    rows.to_csv(tmp_path / "other.csv", index=False)
    cli(*settings, "data.train=first.parquet")
    assert "nothing to train" in cli(*settings, "data.train=same.csv", "trainer.params.nthread=2", "retention=all").err
    assert "data.train: was" in command(*settings, "data.train=other.csv", code=2).err


def test_default_names_never_collide(cli, runs, few_flights):
    for change in ("trainer.rounds=2", "trainer.rounds=2", "trainer.rounds=3", "trainer.params.eta=0.1"):
        cli(*few_flights, "trainer.rounds=2", change)
    assert [name.partition("-")[0] for name in runs.folders()] == ["flights"] * 3


@pytest.mark.parametrize("name", ["model/model.ubj", "model/schema.json", "metrics.jsonl", "result.json"])
def test_a_rerun_repairs_a_delivered_file(cli, runs, few_flights, name):
    settings = [*few_flights, "run.name=a", "hooks.early_stopping.patience=3"]
    cli(*settings)
    expected = stored.outcome(runs / "a")
    runs.put(f"a/{name}", b"overwritten by a stalled attempt")
    assert "Repairing" in cli(*settings).err
    assert stored.outcome(runs / "a") == expected
