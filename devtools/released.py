"""The released commit, taken from git and installed apart from today's code. It needs a clone with the full history."""

import subprocess
import sys
import sysconfig
import venv
from collections.abc import Sequence
from pathlib import Path

COMMIT = "222b474"

_ROOT = Path(__file__).parents[1]


def check_out_released(folder: Path) -> Path:
    """Put the released commit's files into a new folder, and return that folder."""
    subprocess.run(["git", "clone", "--quiet", "--no-checkout", _ROOT, folder], check=True)
    if subprocess.run(["git", "-C", folder, "checkout", "--quiet", COMMIT], check=False).returncode:
        raise RuntimeError(f"This clone lacks the released commit {COMMIT}. Run: git fetch --unshallow")
    return folder


def install(projects: Sequence[Path], target: Path) -> None:
    """Install local projects into a folder, without their dependencies and without the network."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "--no-index", "--no-deps", "--no-build-isolation", "--target", target, *projects], check=True)


def install_released(folder: Path) -> Path:
    """Install the released framework into an environment of its own, and return that environment's Python.

    It borrows the libraries of this environment, since a resume is exact only under the same XGBoost and torch.
    """
    source = check_out_released(folder / "source")
    environment = folder / "environment"
    venv.create(environment, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(environment)}))
    install([source], packages)
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    return environment / "bin/python"
