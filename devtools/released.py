"""The released commit, installed from git into an environment of its own."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

COMMIT = "222b474"

_ROOT = Path(__file__).parents[1]


def install_released(folder: Path) -> Path:
    """Returns the environment's Python.

    It borrows the libraries of this environment, since a resume is exact only under the same XGBoost and torch.
    """
    source, environment = folder / "source", folder / "environment"
    subprocess.run(["git", "clone", "--quiet", "--no-checkout", _ROOT, source], check=True)
    subprocess.run(["git", "-C", source, "checkout", "--quiet", COMMIT], check=True)
    venv.create(environment, symlinks=True)
    packages = sysconfig.get_path("purelib", "venv", {"base": str(environment)})
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "--no-index", "--no-deps", "--no-build-isolation", "--target", packages, source], check=True)
    Path(packages, "libraries.pth").write_text(sysconfig.get_path("purelib"))
    return environment / "bin/python"
