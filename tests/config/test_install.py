"""The main job, installed away from the checkout."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from devtools import stored

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_the_main_job_runs(command, s3, tmp_path, source):
    requirement = f"git+file://{ROOT}"
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "-n", "-o", tmp_path / "dist", ROOT], check=True)
        [requirement] = (tmp_path / "dist").glob("*.whl")
    venv.create(tmp_path / "env")
    [site] = (tmp_path / "env/lib").glob("*/site-packages")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--disable-pip-version-check", "--target", site, requirement], check=True)
    # The dependencies are borrowed. A path that is added this way does not bring the editable install with it.
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    command.python, command.environment = str(tmp_path / "env/bin/python"), {"PYTHONPATH": os.devnull}
    assert str(site) in command.start_python("-c", "import framework; print(framework.__file__)").finish().out
    command("trainer=xgboost", "storage=s3", "run.name=a")
    assert stored.result(s3 / "a")["step"] == 100
