"""What users of Hydra expect of any application."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from devtools import stored
from devtools.saboteur import sabotage
from framework.runs import status

CALLBACK = """
import json
from hydra.experimental.callback import Callback

class Recorder(Callback):
    def __init__(self, token):
        self.token = token

    def note(self, *event):
        print("noted")
        with open("events", "a") as file:
            print(json.dumps(event), file=file)

    def on_run_start(self, config, **_): self.note("run", self.token)
    def on_run_end(self, config, **_): self.note("run end")
    def on_multirun_start(self, config, **_): self.note("sweep", self.token)
    def on_multirun_end(self, config, **_): self.note("sweep end")
    def on_job_start(self, config, **_): self.note("job", config.trainer.rounds)
    def on_job_end(self, config, job_return, **_): self.note("job end", job_return.status.name)
"""

# It goes by Hydra's `Sweeper` interface alone, and needs a number from each job, as Optuna's, Ax's and Nevergrad's do.
SWEEPER = """
from dataclasses import dataclass
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper

@dataclass
class Conf:
    _target_: str = "hydra_plugins.ends.Ends"

ConfigStore.instance().store(group="hydra/sweeper", name="ends", node=Conf)

class Ends(Sweeper):
    def setup(self, *, hydra_context, task_function, config):
        self.hydra_context, self.config = hydra_context, config
        self.inner = Plugins.instance().instantiate_launcher(
            hydra_context=hydra_context, task_function=task_function, config=config)

    def sweep(self, arguments):
        parsed = OverridesParser.create().parse_overrides(arguments)
        fixed = [each.input_line for each in parsed if not each.is_sweep_override()]
        [swept] = [each for each in parsed if each.is_sweep_override()]
        losses = []
        for number, value in enumerate((swept.value().start, swept.value().end)):
            batch = [(f"{swept.get_key_element()}={value}", *fixed)]
            self.validate_batch_is_legal(batch)
            losses.append(float(self.inner.launch(batch, initial_job_idx=number)[0].return_value))
        open(f"{self.config.hydra.sweep.dir}/losses", "w").write(repr(losses))
"""

GROUPS = {
    "db/mysql.yaml": "defaults: [engine: inno]\nhost: h\nrounds: 3",
    "db/lite.yaml": "host: none\nrounds: 4",
    "db/engine/inno.yaml": "pages: 1",
    "db/engine/isam.yaml": "pages: 2",
    "trainer/params/deep.yaml": "max_depth: 9",
    "trainer/params/flat.yaml": "max_depth: 1",
}


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture
def write(tmp_path):
    def write(files, folder="mine"):
        for name, text in files.items():
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / name).write_text(text)

    return write


@pytest.fixture
def shown(cli):
    return lambda *arguments: list(yaml.safe_load_all(cli("--cfg", "job", *arguments).out))


def test_own_and_nested_groups(cli, shown, write, few_flights):
    write(GROUPS)
    mine = ["--config-dir", "mine"]
    [settings] = shown(*mine, "db/engine=isam", "db=mysql", "db.host=x", "trainer/params=deep", "db@backup=lite")
    assert settings["db"] == {"engine": {"pages": 2}, "host": "x", "rounds": 3}
    assert (settings["backup"]["rounds"], settings["trainer"]["params"]) == (4, {"max_depth": 9})
    jobs = cli("-m", *mine, *few_flights, "db=glob(*)", "trainer.rounds=${db.rounds}", "task.format=json").json
    assert [job["step"] for job in jobs] == [4, 3]

    assert "Did you mean 'host'?" in cli(*mine, "db=mysql", "db.hots=x", code=2).err
    assert shown(*mine, "db=mysql", "+db.port=1")[0]["db"]["port"] == 1
    assert "Did you mean 'isam'?" in cli(*mine, "db=mysql", "db/engine=isan", code=2).err
    assert "traner: no such setting" in cli(*mine, "db=mysql", "traner.rounds=1", code=2).err
    assert "among the options of a group" in cli("-m", "data.label=glob(*)", code=2).err


def test_a_group_on_hydras_search_path(shown, write, tmp_path):
    write(GROUPS, "elsewhere")
    path = f"hydra.searchpath=[file://{tmp_path}/elsewhere]"
    assert [job["db"]["rounds"] for job in shown("-m", path, "db=glob(*)")] == [4, 3]


def test_the_files_of_a_config_path_win_over_ours(cli, shown, write):
    write({"config.yaml": "data: {label: y}", "trainer/xgboost.yaml": "type: xgboost\nrounds: 7"})
    [settings] = shown("--config-path", "mine", "retention=all")
    assert (settings["data"]["label"], settings["trainer"]["rounds"]) == ("y", 7)
    assert "no other.yaml in" in cli("-cp", "mine", "-cn", "other", code=2).err


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--cfg job --package trainer.params trainer.params.eta=0.5", "# @package trainer.params\neta: 0.5\n"),
        ("--cfg job -p trainer.rounds", "100\n"),
        ("--cfg hydra -m hydra/launcher=joblib hydra.launcher.n_jobs=3 -p hydra.launcher", "\nn_jobs: 3\n"),
        ("--cfg all --resolve", "      trainer: xgboost\n"),
        ("--cfg hydra", "storage.options.secret="),
        ("--info", "secret: ${framework.secret:"),
        ("--info defaults-tree retention=best", "retention: best"),
        ("--info searchpath", "yaml://"),
        ("--info plugins", "JoblibLauncher"),
        ("--hydra-help", "hydra/launcher: basic, joblib, submitit_local, submitit_slurm"),
    ],
)
def test_printing(cli, tmp_path, arguments, expected):
    done = cli("storage.options.secret=hunter2hunter2", *arguments.split())
    assert expected in done.out
    assert ("hunter2" in done.out, done.err, names_in(tmp_path)) == (False, "", [])


def test_hydras_resolver_and_folders(cli, runs, few_flights, tmp_path):
    settings = [*few_flights, "trainer.rounds=1", "task.format=json"]
    cli(*settings)
    cli("-m", *settings, "data.seed=1,2")
    assert names_in(tmp_path) == [".framework", "runs"]

    here = ["run.name=${hydra:job.name}-${hydra:runtime.choices.trainer}", "run.output_dir=${hydra:runtime.output_dir}"]
    assert cli(*settings, *here, "hydra.run.dir=out").json["name"] == "framework-xgboost"
    assert {"logs", ".hydra"} <= set(names_in(tmp_path / "out"))
    jobs = cli(
        "-m", *settings, "trainer.params.max_depth=1,2", "data.seed=${hydra:job.num}", "hydra.sweep.dir=all"
    ).json
    assert [status.settings(runs / job["name"])["data"]["seed"] for job in jobs] == [0, 1]
    assert names_in(tmp_path / "all") == ["0", "1", "multirun.yaml"]
    cli("-m", *settings, "data.seed=1,2", "hydra.sweep.dir=.")
    assert {"0", "1", "multirun.yaml"} <= set(names_in(tmp_path))


@pytest.mark.parametrize(
    ("arguments", "idle"),
    [
        ("hydra.typo=1 +hydra.other=1 hydra.run.dri=x", "hydra.typo, hydra.other, hydra.run.dri"),
        ("hydra.job.chdir=true hydra.verbose=true", "hydra.job.chdir, hydra.verbose"),
        ("hydra/job_logging=disabled hydra.help.footer=x", "hydra/job_logging, hydra.help.footer"),
        ("hydra/launcher=joblib", "hydra/launcher. hydra/launcher needs -m"),
        ("-m hydra.launcher.n_jobs=2 hydra.run.dir=x", "hydra.launcher.n_jobs, hydra.run.dir"),
        ("-m hydra/launcher=joblib hydra.launcher.njobs=2", "hydra.launcher.njobs"),
        ("task=tune hydra.sweeper.max_batch_size=2", "hydra.sweeper.max_batch_size"),
        ("task=cv hydra/launcher=joblib hydra.launcher.n_jobs=2 hydra.sweep.dir=x +hydra.job.env_set.A=1", None),
        ("hydra.job.name=x run.name=${hydra:job.name} hydra.run.dir=y", None),
    ],
)
def test_a_key_that_does_nothing_gets_a_warning(cli, arguments, idle):
    warning = f"Warning: These settings of Hydra's have no effect: {idle}.\n" if idle else ""
    assert cli("--cfg", "job", *arguments.split()).err == warning


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("hydra.run.dir=${oc.env:NOWHERE}/x", "NOWHERE"),
        ("hydra.job.env_set.A=${nope}", "'nope' not found"),
        ("-m hydra.sweep.dir=${nope}", "'nope' not found"),
        ("-m hydra.sweeper.max_batch_size=0", "greater than 0"),
        ("-m hydra.sweeper.params=x", "hydra.sweeper.params"),
        ("hydra.callbacks.c.x=1", "names no class"),
        ("-m hydra/launcher=joblip", "Did you mean 'joblib'?"),
        ("-m data.seed=interval(0,1)", "use task=tune"),
    ],
)
def test_a_mistake(cli, runs, arguments, expected):
    assert expected in cli(*arguments.split(), code=2).err
    assert not runs.files()


def test_callbacks(cli, write, few_flights, tmp_path, monkeypatch):
    write({"my_recorder.py": CALLBACK}, ".")
    monkeypatch.syspath_prepend(tmp_path)
    settings = [
        *few_flights,
        "hydra.callbacks.r._target_=my_recorder.Recorder",
        "hydra.callbacks.r.token=hunter2hunter2",
    ]
    assert cli(*settings, "trainer.rounds=1", "task.format=json").json["step"] == 1
    assert len(cli("-m", *settings, "trainer.rounds=3,2", *sabotage("raise", 3), "task.format=json", code=1).json) == 1
    events = [" ".join(map(str, json.loads(line))) for line in (tmp_path / "events").read_text().splitlines()]
    assert events[:4] == ["run hunter2hunter2", "job 1", "job end COMPLETED", "run end"]
    assert events[4:] == ["sweep hunter2hunter2", "job 3", "job end FAILED", "job 2", "job end COMPLETED", "sweep end"]
    dumps = [*stored.everything(stored.local(tmp_path / "outputs")).values()]
    dumps += stored.everything(stored.local(tmp_path / "multirun")).values()
    assert (len(dumps), b"hunter2" in b"".join(dumps)) == (10, False)
    assert "my_recorder.Nothing" in cli("hydra.callbacks.r._target_=my_recorder.Nothing", code=2).err


def test_a_third_party_sweeper_gets_the_monitored_metric(command, write, few_flights, tmp_path):
    write({"hydra_plugins/ends.py": SWEEPER}, ".")
    settings = ["-m", "hydra/sweeper=ends", "hydra.sweep.dir=all", *few_flights, "trainer.rounds=2", "task.format=json"]
    done = command(*settings, "trainer.params.eta=interval(0.1,0.5)", "trainer.params.eval_metric=auc")
    assert (tmp_path / "all/losses").read_text() == repr([job["metrics"]["valid/auc"] for job in done.json])
    assert done.err.count("The sweeper gets valid/auc, which it must maximize") == 1


def test_a_sweep_ends_with_its_ranking(cli, few_flights):
    settings = ["-m", *few_flights, "trainer.rounds=3", "trainer.params.eval_metric=auc"]
    settings += ["trainer.params.max_depth=1,deep,3", "hydra.sweeper.max_batch_size=1"]
    jobs = cli(*settings, "task.format=json", code=2).json
    best, worst = sorted(jobs, key=lambda job: -job["metrics"]["valid/auc"])
    title, _, _, *rows = map(str.split, cli(*settings, code=2).out.strip().splitlines())
    assert " ".join(title) == "3 jobs, highest valid/auc first"
    assert [(row[0], row[-1]) for row in rows] == [("1", best["name"]), ("2", worst["name"]), ("-", "2")]


def test_a_key_that_hydras_grammar_lacks_survives_a_sweep(shown):
    jobs = shown("-m", "vars.température.2nd=1,2", "vars.text=it's a \\ {b}")
    assert shown("vars.a/b.c@d=1")[0]["vars"] == {"a/b": {"c@d": 1}}
    assert [job["vars"] for job in jobs] == [{"température": {"2nd": n}, "text": "it's a \\ {b}"} for n in (1, 2)]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("python -m framework trainer=xgboost_", "trainer=xgboost_dask"),
        ("framework task=tune task.tr", "task.trials="),
        ("framework --config-dir mine db=", "db=lite db=mysql"),
        ("framework trainer=nothing data.", ""),
    ],
)
def test_completions(cli, write, monkeypatch, line, expected):
    write(GROUPS)
    monkeypatch.setenv("COMP_LINE", line)
    done = cli("-sc", "query=bash")
    assert (done.out.strip(), done.err) == (expected, "")


@pytest.mark.parametrize("program", ["python -m framework", pytest.param("framework", marks=pytest.mark.slow)])
def test_completion_in_bash(cli, tmp_path, program):
    words = len(program.split())
    script = f"""{cli("-sc", "install=bash").out}
        function=$(complete -p {program.split()[0]} | sed 's/.*-F \\(\\S*\\).*/\\1/')
        COMP_LINE="{program} retention=b" COMP_CWORD={words} $function
        echo "${{COMPREPLY[@]}}"
    """
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout == "retention=best\n", done.stderr
