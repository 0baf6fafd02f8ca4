"""How the text of an override becomes a value."""

from typing import Literal

import pytest

from framework import HOOKS, TASKS, TRAINERS, ConfigError, Hook, Task, Trainer
from framework.config import Composer
from framework.core.annotations import InputUrl, OutputPath, OutputUrl

NOTE = """
from pathlib import Path
from framework import HOOKS, Hook

@HOOKS.register_module("note")
class Note(Hook):
    def __init__(self, code: str = "", tags: list[str] = (), log_file: int = 0, place: Path | None = None): ...
"""


@pytest.fixture(scope="module")
def composer():
    return Composer()


def values(composer, command, sweeping=False):
    """What the last of the overrides gives in each job."""
    arguments = command.split(" | ")
    found = [job.config for job in composer.jobs(arguments, sweeping)[0]]
    for name in arguments[-1].partition("=")[0].split("."):
        found = [section[name] for section in found]
    return found


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("trainer=mmcv | trainer.cfg_options.model.drop_path=0.1", 0.1),
        ("trainer=mmcv | trainer.cfg_options.model.pad_token_id=0", 0),
        ("trainer=mmcv | trainer.cfg_options.model.token_dims=[4,8]", [4, 8]),
        ("trainer=mmcv | trainer.cfg_options.model.token=4", 4),
        ("trainer=mmcv | trainer.cfg_options.load_from=my weights [1]/a,b.pth", "my weights [1]/a,b.pth"),
        ("trainer.params.rows_per_file=10", 10),
        ("vars.skip_patterns=3", 3),
        ("vars.eos_token=2", 2),
        ("vars.db_password=007", "007"),
        ("storage.options.auth_timeout=5", 5),
        ("storage.options.anon=true", True),
        ("storage.options.key=007", "007"),
        ("storage.options.secret=a,${b", "a,${b"),
        ("storage.options.password={1e3", "{1e3"),
        ("data.options.client_kwargs.proxy_token=1_0", "1_0"),
        ("run.name=007", "007"),
        ("data.label=1.50", "1.50"),
        ("data.missing=[-999,1.0]", ["-999", "1.0"]),
        ("data.delimiter=\\t", "\t"),
        ("data.header=3", 3),
        ("data.train=a,b", "a,b"),
        ("publishing=huggingface | publishing.tag=1.10", "1.10"),
        ("publishing=huggingface | publishing.every_seconds=5", 5),
        ("hooks.w.type=webhook | hooks.w.headers.X-Team=007", "007"),
        ("task=incremental | task.warm_start.cycles=3", 3),
    ],
)
def test_one_value(composer, command, expected):
    [found] = values(composer, command)
    assert (found, type(found)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("trainer=mmcv | trainer.cfg_options.model.drop_path=0.1,0.2", [0.1, 0.2]),
        ("data.train=a.csv,b.csv", ["a.csv", "b.csv"]),
        ("data.train=january,february", ["january", "february"]),
        ("data.train=parts/,b.csv", ["parts/", "b.csv"]),
        ("data.train=sales, 2024.csv", ["sales, 2024.csv"]),
        ("data.train=a\\,b", ["a,b"]),
        ("data.train='a,b',c", ["a,b", "c"]),
        ("data.label=price,Sepal.Length", ["price", "Sepal.Length"]),
        ("data.split=choice(hash,last)", ["hash", "last"]),
        ("data.decimal=,", [","]),
        ("storage.url=a,b/runs", ["a,b/runs"]),
        ("hooks.w.type=webhook | hooks.w.url=http://127.0.0.1/a,b", ["http://127.0.0.1/a,b"]),
        ("storage.options.secret=a,b", ["a,b"]),
    ],
)
def test_a_sweep(composer, command, expected):
    assert values(composer, command, sweeping=True) == expected


def test_the_last_key_varies_fastest(composer):
    jobs, _ = composer.jobs(["trainer.rounds=1,2", "retention=all,best"], True)
    chosen = [(job.config["trainer"]["rounds"], "keep_all" in job.config["retention"]) for job in jobs]
    assert chosen == [(1, True), (1, False), (2, True), (2, False)]


def test_the_files_that_exist_make_no_difference(composer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("[id]", "a,b"):
        (tmp_path / name).touch()
    assert values(composer, "data.drop=[id]") == [["id"]]
    assert values(composer, "data.drop=a,b") == [["a", "b"]]


def test_a_users_component_declares_its_types(composer, tmp_path, monkeypatch):
    (tmp_path / "my_note.py").write_text(NOTE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(HOOKS, "_module_dict", {})
    given = ["code=007", "tags=[1.50,x]", "log_file=3", "place=1e3", "type=note"]
    [job], _ = composer.jobs([*(f"hooks.n.{each}" for each in given), "custom_imports=[my_note]"], False)
    assert issubclass(HOOKS.get("note"), Hook)
    expected = {"code": "007", "tags": ["1.50", "x"], "log_file": 3, "place": "1e3", "type": "note"}
    assert job.config["hooks"]["n"] == expected


@pytest.mark.parametrize(
    ("annotation", "text", "expected"),
    [
        (str, "sales, 2024.csv", ["sales", "2024.csv"]),
        (InputUrl, "sales, 2024.csv", ["sales, 2024.csv"]),
        (InputUrl | None, "a.csv,b.csv", ["a.csv", "b.csv"]),
        (OutputUrl | None, "a.csv,b.csv", ["a.csv,b.csv"]),
        (OutputPath, "a,b", ["a,b"]),
    ],
)
def test_a_users_component_declares_its_paths(composer, monkeypatch, annotation, text, expected):
    class Note(Hook):
        def __init__(self, anything: annotation): ...

    monkeypatch.setattr(HOOKS, "_module_dict", {"note": Note})
    assert values(composer, f"hooks.n.type=note | hooks.n.anything={text}", sweeping=True) == expected


def test_an_annotation_wins_over_a_keys_name(composer, monkeypatch):
    class Note(Hook):
        def __init__(self, auth: Literal["basic", "none"]): ...

    monkeypatch.setattr(HOOKS, "_module_dict", {"note": Note})
    assert values(composer, "hooks.n.type=note | hooks.n.auth=basic,none", sweeping=True) == ["basic", "none"]

    class Tag(Task):
        def __init__(self, trigger: dict[str, str], labels: dict[str, str]): ...

    monkeypatch.setattr(TASKS, "_module_dict", {"tag": Tag})
    assert values(composer, "task.type=tag | task.trigger.code=007") == ["007"]
    assert values(composer, "task.type=tag | task.labels.type=007") == ["007"]


def test_a_released_tasks_output_is_never_swept(composer, monkeypatch):
    class Plain(Task):
        def __init__(self, output: str): ...

    monkeypatch.setattr(TASKS, "_module_dict", {"plain": Plain})
    assert values(composer, "task.type=plain | task.output=a.csv,b.csv", sweeping=True) == ["a.csv,b.csv"]


def test_a_trainers_base_model_is_a_path_even_if_annotated_as_text(composer, monkeypatch):
    class Plain(Trainer):
        def __init__(self, base_model: str | None = None): ...

    monkeypatch.setattr(TRAINERS, "_module_dict", {"plain": Plain})
    assert values(composer, "trainer.type=plain | trainer.base_model=a, b.json", sweeping=True) == ["a, b.json"]


@pytest.mark.parametrize(
    "arguments", [["data.seed=range(10001)"], ["data.seed=range(101)", "trainer.rounds=range(100)"]]
)
def test_too_many_jobs(composer, arguments):
    with pytest.raises(ConfigError, match="limit of 10,000 jobs"):
        composer.jobs(arguments, True)
