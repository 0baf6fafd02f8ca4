"""`load_from` and `init_cfg`, with checkpoints that MMEngine itself wrote."""

import argparse
import errno
import io
import pickle
import shutil
import subprocess
import sys
from collections import defaultdict, deque
from contextlib import chdir
from pathlib import Path

import addict
import numpy as np
import pytest
import safetensors.torch
import torch
from mmengine.config import Config, ConfigDict
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import CheckpointLoader, Runner

from devtools.loopback import Reply, serving
from devtools.programs import free_port
from framework.core.errors import ConfigError
from framework.embedded.mmengine import DurableHook
from framework.trainers.mmcv import checkpoint_files, session, starting_weights
from framework.trainers.mmcv.arrivals import Load

pytestmark = pytest.mark.filterwarnings("ignore:.*instance named of")

MINE = Path(__file__).with_name("mine")
SETTINGS = {
    "load_from": "load_from = {!r}",
    "init_cfg": "model['init_cfg'] = dict(type='Pretrained', checkpoint={!r})",
}


class Touches:
    """Makes a file if it is unpickled in full."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """The checkpoint of a plain MMEngine run, with the optimiser, the schedulers and the message hub."""
    folder = tmp_path_factory.mktemp("mmengine")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(MINE)
        config = Config.fromfile(MINE / "line_config.py")
    config.work_dir = str(folder)
    config.param_scheduler = [{"type": "MultiStepLR", "milestones": [1]}, {"type": "OneCycleLR", "eta_max": 0.1}]
    config.custom_hooks = [{"type": "EMAHook"}]
    runner = Runner.from_cfg(config)
    runner.train_dataloader.dataset.metainfo = ConfigDict(palette=np.eye(3), counts=defaultdict(list, a=[1]))
    runner.message_hub.update_info("best_score", np.float64(0.5))
    runner.train()
    with pytest.raises(pickle.UnpicklingError):
        torch.load(folder / "epoch_1.pth", weights_only=True)
    return folder / "epoch_1.pth"


@pytest.fixture
def checkpoint(written):
    return torch.load(written, weights_only=False)


@pytest.fixture
def configure(tmp_path, monkeypatch):
    """Writes a config that starts from some weights. Its learning rate is 0, so it ends with them too."""
    monkeypatch.syspath_prepend(MINE)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))

    def configure(setting, source):
        lines = [(MINE / "line_config.py").read_text(), SETTINGS[setting].format(str(source))]
        (tmp_path / "config.py").write_text("\n".join([*lines, "optim_wrapper['optimizer']['lr'] = 0.0"]))
        return ["trainer=mmcv", "trainer.config=config.py", "hooks.report=null", "run.name=a"]

    return configure


def assert_exported(runs, weights):
    exported = safetensors.torch.load(runs.get("a/model/model.safetensors"))
    torch.testing.assert_close(exported, dict(weights), rtol=0, atol=0)


@pytest.mark.parametrize("setting", SETTINGS)
def test_the_command_starts_from_a_checkpoint(cli, configure, written, checkpoint, runs, setting):
    before = torch.load, vars(CheckpointLoader)["load_checkpoint"], set(torch.serialization.get_safe_globals())
    cli(*configure(setting, written))
    assert_exported(runs, checkpoint["state_dict"])
    assert before == (torch.load, vars(CheckpointLoader)["load_checkpoint"], {*torch.serialization.get_safe_globals()})


@pytest.mark.parametrize("setting", SETTINGS)
def test_the_command_starts_from_safetensors(cli, configure, checkpoint, runs, tmp_path, setting):
    safetensors.torch.save_file(dict(checkpoint["state_dict"]), tmp_path / "theirs.safetensors")
    cli(*configure(setting, "theirs.safetensors"))
    assert_exported(runs, checkpoint["state_dict"])


def own_runner(folder, **changes):
    config = Config.fromfile(folder / "config.py")
    config.merge_from_dict({"work_dir": str(folder / "work"), **changes})
    runner = Runner.from_cfg(config)
    runner.register_hook(DurableHook(str(folder / "runs"), "a"))
    return runner


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_programs_runner_starts_from_a_checkpoint(configure, written, checkpoint, runs, tmp_path, setting):
    configure(setting, written)
    with chdir(tmp_path):
        own_runner(tmp_path).train()
    assert_exported(runs, checkpoint["state_dict"])


def test_mmengines_own_resume_is_refused(configure, written, tmp_path):
    configure("load_from", written)
    with chdir(tmp_path), pytest.raises(ConfigError, match="resume=False"):
        own_runner(tmp_path, resume=True).train()


@pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "old format"])
@pytest.mark.parametrize("is_url", [True, False], ids=["URL", "file"])
def test_no_code_in_a_checkpoint_runs(cli, configure, checkpoint, runs, tmp_path, is_zip, is_url):
    file = tmp_path / "theirs.pth"
    checkpoint["meta"]["note"] = Touches(tmp_path / "touched")
    torch.save(checkpoint, file, _use_new_zipfile_serialization=is_zip)
    with serving(lambda call: Reply(content=file.read_bytes())) as endpoint:
        cli(*configure("load_from", f"{endpoint}/theirs.pth" if is_url else file))
    assert_exported(runs, checkpoint["state_dict"])
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    "content",
    [torch.nn.Linear(4, 1), {"state_dict": {"layers.1.bias": np.zeros(1)}}, {"_extra_state": [argparse.Namespace()]}],
    ids=["a whole model", "an array", "extra state"],
)
def test_weights_that_are_objects_are_refused(cli, configure, tmp_path, content):
    torch.save(content, tmp_path / "theirs.pth")
    assert "The weights in theirs.pth include objects" in cli(*configure("load_from", "theirs.pth"), code=2).err


def test_a_class_that_the_program_allows_is_read(cli, configure, checkpoint, runs, tmp_path):
    torch.save({**checkpoint["state_dict"], "_extra_state": argparse.Namespace()}, tmp_path / "theirs.pth")
    with torch.serialization.safe_globals([argparse.Namespace]):
        cli(*configure("load_from", "theirs.pth"))
    assert_exported(runs, checkpoint["state_dict"])


def test_a_damaged_checkpoint_is_refused(cli, configure, written, tmp_path):
    with shutil.copy(written, tmp_path / "cut.pth").open("r+b") as file:
        file.truncate(written.stat().st_size // 2)
    assert "cut.pth is damaged" in cli(*configure("load_from", "cut.pth"), code=2).err


class Table(dict):
    pass


class Row(list):
    pass


def with_note(container):
    container.note = "mine"
    return container


def saved(content, **options):
    file = io.BytesIO()
    torch.save(content, file, **options)
    file.seek(0)
    return file


@pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "old format"])
@pytest.mark.parametrize(
    "value",
    [deque([1, 2]), Row([1]), addict.Dict(a={"b": 1}), with_note(Table(a=1)), defaultdict(int, a=1), ConfigDict(a=1)],
    ids=lambda value: type(value).__name__,
)
def test_any_kind_of_dict_or_list_is_read_as_a_plain_one(value, is_zip):
    file = saved({"state_dict": Table(w=torch.ones(1)), "meta": value}, _use_new_zipfile_serialization=is_zip)
    found = checkpoint_files.read(file, "cpu", "theirs.pth")
    assert found["state_dict"] == {"w": 1}
    assert found["meta"] == (value if isinstance(value, dict) else list(value))


@pytest.mark.parametrize(
    ("meta", "protocol", "cause"), [(None, 4, "pickle_protocol above 3"), (with_note(Row([1])), 2, "Row, a list with")]
)
def test_a_sound_checkpoint_is_refused_for_its_true_cause(meta, protocol, cause):
    with pytest.raises(ConfigError, match=cause):
        checkpoint_files.read(saved({"meta": meta}, pickle_protocol=protocol), "cpu", "theirs.pth")


@pytest.mark.parametrize("good_reads", [0, 1])
@pytest.mark.parametrize("error", [MemoryError(), OSError(errno.EIO, "Input/output error")], ids=["memory", "disk"])
def test_the_machines_fault_is_not_called_damage(error, good_reads):
    reads = iter(range(good_reads))

    class Failing(io.BytesIO):
        def read(self, *size):
            if next(reads, None) is None:
                raise error
            return super().read(*size)

    with pytest.raises(type(error)):
        checkpoint_files.read(Failing(saved({}).read()), "cpu", "theirs.pth")


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_resume_does_not_depend_on_what_the_url_has_now(cli, configure, written, setting):
    replies = [Reply(content=written.read_bytes())]
    with serving(lambda _: replies[-1]) as endpoint:
        settings = configure(setting, f"{endpoint}/latest.pth")
        cli(*settings)
        replies.append(Reply(content=b"<html>Log in</html>"))
        assert "Resum" in cli(*settings, "trainer.cfg_options.train_cfg.max_epochs=3").err


@pytest.mark.parametrize("model", ["Line", "Eager"])
@pytest.mark.parametrize("setting", SETTINGS)
def test_a_signed_url_is_neither_shown_nor_stored(cli, configure, written, tmp_path, setting, model):
    with serving(lambda _: Reply(content=written.read_bytes())) as endpoint:
        settings = configure(setting, f"{endpoint}/theirs.pth?signature=hunter2hunter2")
        said = cli(*settings, f"trainer.cfg_options.model.type={model}", "trainer.cfg_options.log_level=INFO")
    stored = b"".join(path.read_bytes() for path in (tmp_path / "runs").rglob("*") if path.is_file())
    assert b"theirs.pth" in next((tmp_path / "runs/a/output/mmengine").glob("*/*.log")).read_bytes()
    assert b"hunter2" not in stored
    assert "hunter2" not in said.out + said.err


MISFITS = {
    "'model'": lambda weights: {"model": weights},
    "'model.layers.1.weight'": lambda weights: {f"model.{key}": value for key, value in weights.items()},
    "'layers.1.weight' of shape (7,)": lambda weights: dict.fromkeys(weights, torch.zeros(7)),
}


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("their_key", MISFITS)
def test_a_checkpoint_that_gives_nothing_is_refused(cli, configure, checkpoint, tmp_path, setting, their_key):
    torch.save(MISFITS[their_key](checkpoint["state_dict"]), tmp_path / "theirs.pth")
    said = cli(*configure(setting, "theirs.pth"), code=2).err
    assert f"The checkpoint has {their_key}" in said
    assert "the model has 'layers.1.weight' of shape (1, 4)" in said


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("content", [saved({"bias": torch.ones(1)}).read(), b"damaged"], ids=["misfit", "damaged"])
def test_refused_weights_leave_the_name_free(cli, configure, written, checkpoint, runs, tmp_path, setting, content):
    (tmp_path / "theirs.pth").write_bytes(content)
    settings = configure(setting, "theirs.pth")
    cli(*settings, code=2)
    assert not (tmp_path / "runs/a").exists()

    shutil.copy(written, tmp_path / "theirs.pth")
    cli(*settings)
    assert_exported(runs, checkpoint["state_dict"])


def test_the_trial_load_changes_no_random_weight(cli, configure, runs, tmp_path, monkeypatch):
    torch.save({"layers.1.bias": torch.ones(1)}, tmp_path / "theirs.pth")
    settings = configure("load_from", "theirs.pth")
    settings.append("trainer.cfg_options.model.init_cfg={type:Normal,layer:Linear}")
    cli(*settings)
    monkeypatch.setattr(session, "trial_load", lambda runner: [])
    cli(*settings, "run.name=b")
    assert runs.get("a/model/model.safetensors") == runs.get("b/model/model.safetensors")


@pytest.mark.slow
def test_two_processes_start_from_a_url(configure, written, checkpoint, runs, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(MINE), prepend=":")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    with serving(lambda call: Reply(content=written.read_bytes())) as endpoint:
        settings = configure("load_from", f"{endpoint}/theirs.pth")
        subprocess.run(
            [*launcher, f"--master-port={free_port()}", "-m", "framework", *settings], cwd=tmp_path, check=True
        )
    assert_exported(runs, checkpoint["state_dict"])


@HOOKS.register_module(force=True)
class Unwrapping(Hook):
    def after_load_checkpoint(self, runner, checkpoint):
        checkpoint["state_dict"] = checkpoint.pop("model", None) or checkpoint["state_dict"]


def test_a_hook_may_make_a_checkpoint_fit(cli, configure, checkpoint, runs, tmp_path):
    torch.save({"model": checkpoint["state_dict"]}, tmp_path / "theirs.pth")
    cli(*configure("load_from", "theirs.pth"), "trainer.cfg_options.custom_hooks=[{type:Unwrapping}]")
    assert_exported(runs, checkpoint["state_dict"])


@pytest.mark.parametrize("model", ["Line", "Eager"])
@pytest.mark.parametrize("is_whole", [True, False])
def test_load_from_may_make_up_for_an_empty_init_cfg(cli, configure, checkpoint, runs, tmp_path, is_whole, model):
    weights = checkpoint["state_dict"]
    torch.save(weights if is_whole else {"layers.1.weight": weights["layers.1.weight"]}, tmp_path / "good.pth")
    torch.save({"other": torch.zeros(1)}, tmp_path / "inherited.pth")
    settings = [*configure("init_cfg", "inherited.pth"), f"trainer.cfg_options.model.type={model}"]
    with (tmp_path / "config.py").open("a") as config:
        config.write("\nload_from = 'good.pth'")
    if is_whole:
        cli(*settings)
        assert_exported(runs, weights)
    else:
        assert "No tensor of inherited.pth" in cli(*settings, code=2).err


def test_a_checkpoint_that_fits_in_part_is_taken(cli, configure, runs, tmp_path):
    torch.save({"layers.1.bias": torch.ones(1)}, tmp_path / "theirs.pth")
    cli(*configure("load_from", "theirs.pth"))
    assert safetensors.torch.load(runs.get("a/model/model.safetensors"))["layers.1.bias"] == 1


def test_a_prefix_that_no_key_has_is_refused(cli, configure, written):
    settings = [*configure("init_cfg", written), "trainer.cfg_options.model.init_cfg.prefix=backbone"]
    assert "begins with 'backbone.'" in cli(*settings, code=2).err


def test_a_programs_runner_is_refused_a_checkpoint_that_gives_nothing(configure, tmp_path):
    torch.save({"bias": torch.ones(1)}, tmp_path / "theirs.pth")
    configure("load_from", "theirs.pth")
    with chdir(tmp_path), pytest.raises(ConfigError, match="No tensor of"):
        own_runner(tmp_path).train()
    assert not (tmp_path / "runs/a").exists()


def test_a_backbone_that_loads_by_itself_is_seen_too():
    loads = []
    with starting_weights.weights_only(loads):
        loads.append(Load("theirs.pth"))
        torch.nn.BatchNorm1d(1).load_state_dict({"other": torch.ones(1)}, strict=False)
    with pytest.raises(ConfigError, match="No tensor of"):
        loads[0].check()


def test_a_run_that_began_without_its_starting_weights_goes_on(cli, configure, tmp_path, monkeypatch):
    torch.save({"bias": torch.ones(1)}, tmp_path / "theirs.pth")
    settings = configure("load_from", "theirs.pth")
    with monkeypatch.context() as before_the_check:
        before_the_check.setattr(Load, "check", lambda load, later: None)
        cli(*settings)
    assert "Resum" in cli(*settings, "trainer.cfg_options.train_cfg.max_epochs=3").err
