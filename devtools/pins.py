"""Writes constraints.txt from the packages in this environment."""

from importlib.metadata import distributions
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

# XGBoost 3.4 needs Python 3.12, and brings another NCCL package with it.
_BY_PYTHON = ['xgboost==3.2.0; python_version < "3.12"', 'xgboost==3.4.1; python_version >= "3.12"']
_UNPINNED = ("durable-training", "nvidia-", "pip", "setuptools", "xgboost")


def main() -> None:
    versions = {canonicalize_name(package.name): Version(package.version).public for package in distributions()}
    pins = [f"{name}=={version}" for name, version in versions.items() if not name.startswith(_UNPINNED)]
    lines = ["# Versions for development. `make pins` rewrites this file.", *sorted(pins + _BY_PYTHON)]
    Path(__file__).parents[1].joinpath("constraints.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
