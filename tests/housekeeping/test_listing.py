"""`task=status` filters, sorts, and shows tags and where a run came from."""

import shutil

import pytest

from devtools import stored


@pytest.fixture(scope="module")
def folder(cli_in, train, tmp_path_factory):
    """Runs that get better from `a-1` to `b-1`, and `a-0`, which has no validation metric."""
    folder = tmp_path_factory.mktemp("listed")
    metrics = "trainer.params.eval_metric=[auc,mlogloss]"
    cli_in(folder, *train, "run.name=a-0", "data.valid_fraction=0")
    cli_in(folder, *train, metrics, "run.name=a-1", "trainer.rounds=1", "run.tags.team='[red]x'")
    cli_in(folder, *train, metrics, "run.name=a-2", "trainer.rounds=3")
    cli_in(folder, *train, metrics, "run.name=b-1", "trainer.rounds=6", "publishing=registry", "model.name=birds")
    cli_in(folder, "task=promote", "model.name=birds", "task.version=1", "task.alias=staging")
    return folder


@pytest.fixture
def status(cli_in, folder):
    return lambda *settings, code=0: cli_in(folder, "task=status", *settings, code=code)


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        (["task.match=a-*"], ["a-0", "a-1", "a-2"]),
        (["task.match='?-[12]'"], ["a-1", "a-2", "b-1"]),
        (["task.match=A-*", "task.sort=valid/auc"], []),
        (["task.sort=valid/mlogloss"], ["b-1", "a-2", "a-1", "a-0"]),
        (["task.sort=valid/mlogloss", "monitor.mode=max"], ["a-1", "a-2", "b-1", "a-0"]),
        (["task.sort=valid/mlogloss", "task.match=a-*"], ["a-2", "a-1", "a-0"]),
    ],
)
def test_which_runs_are_listed_in_which_order(status, settings, names):
    assert [run["name"] for run in status("task.format=json", *settings).json["runs"]] == names


def test_a_higher_auc_comes_first(status):
    values = [run["metrics"].get("valid/auc") for run in status("task.format=json", "task.sort=valid/auc").json["runs"]]
    assert values[0] > values[2] and values == [*sorted(values[:3], reverse=True), None]


def test_mistakes(status):
    assert "Did you mean 'valid/auc'?" in status("task.sort=valid/acu", code=2).err
    assert "are for the listing" in status("task.match=a*", "run.name=a-1", code=2).err


def test_a_metric_without_a_direction(cli, folder, tmp_path):
    shutil.copytree(folder / "runs/a-1", tmp_path / "runs/a")
    ledger = tmp_path / "runs/a/attempts/1.ledger.json"
    ledger.write_text(ledger.read_text().replace("valid/auc", "valid/mine"))
    assert "Add monitor.mode" in cli("task=status", "task.sort=valid/mine", code=2).err


def test_tags_the_environment_and_aliases_are_shown(status):
    one, listed = status("task.format=json", "run.name=a-1").json, status("task.format=json").json["runs"][1]
    assert one["tags"] == {"team": "[red]x"} and "run.name=a-1" in one["environment"]["command"]
    assert listed == {key: one[key] for key in listed} and {"alive", "last_seen", "environment"} <= set(listed)
    assert "team=[red]x" in status().out and "staging=1" in status().out
    page = status("run.name=a-1").out
    assert all(text in page for text in ("team=[red]x", one["environment"]["command"], "xgboost "))
    assert "staging" in status("model.name=birds").out


def test_a_listing_reads_five_things_for_each_run_that_matches(cli, folder, link, s3):
    for name, content in stored.everything(stored.local(folder / "runs")).items():
        s3.put(name, content)
    cli("task=status", "storage=s3", "task.match=a-*", "task.sort=valid/auc")
    assert len(link.requests) == 2 + 3 * 5  # the runs' and the models' names come first
