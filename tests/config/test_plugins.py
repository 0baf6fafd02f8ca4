"""Components and config groups that arrive through entry points."""

import pytest

BELL = """
from framework import Hook, Run

class Bell(Hook):
    def __init__(self, at_step: int) -> None:
        self.at_step = at_step

    def after_step(self, run: Run) -> None:
        if run.step == self.at_step:
            print("rang at", run.step)
"""


@pytest.fixture
def install(command, few_flights, tmp_path):
    """Lays a distribution out as pip would."""
    site = tmp_path / "site"
    command.environment["PYTHONPATH"] += f":{site}"
    command.defaults = [*few_flights, "trainer.rounds=3"]

    def install(entry_points, files):
        metadata = {"METADATA": "Name: mine\nVersion: 1\n", "entry_points.txt": entry_points}
        for name, text in (files | {f"mine-1.dist-info/{name}": text for name, text in metadata.items()}).items():
            (site / name).parent.mkdir(parents=True, exist_ok=True)
            (site / name).write_text(text)

    return install


def test_a_hook_and_its_config_group(command, install):
    preset = "# @package _global_\nhooks: {bell: {type: bell, at_step: 3}}"
    install(
        "[framework.hooks]\nbell = mine:Bell\nbroken = nowhere:Bell\n[framework.configs]\nmine = mine.conf",
        {"mine/__init__.py": BELL, "mine/conf/__init__.py": "", "mine/conf/noise/loud.yaml": preset},
    )
    assert command("run.name=a").out == ""
    assert command("run.name=b", "+hooks.bell.type=bell", "+hooks.bell.at_step=2").out == "rang at 2\n"
    assert command("run.name=c", "noise=loud").out == "rang at 3\n"
    assert "noise: loud" in command("--help").out
    assert "hooks.bell.at_step is 'three'" in command("noise=loud", "hooks.bell.at_step=three", code=2).err
    assert "The plugin 'broken'" in command("+hooks.x.type=broken", code=2).err


def test_a_plugin_cannot_shadow_a_built_in(command, install):
    install(
        "[framework.hooks]\nexport = mine:Bell\n[framework.configs]\nmine = mine.conf",
        {"mine/__init__.py": BELL, "mine/conf/__init__.py": "", "mine/conf/retention/all.yaml": "type: rules"},
    )
    assert "Two hooks are named 'export'" in command(code=2).err
    assert "retention=all is defined twice" in command("hooks.export=null", "retention=all", code=2).err
