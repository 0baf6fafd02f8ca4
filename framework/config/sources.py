"""Where YAML comes from: our `conf` folder, plugins' packages and the user's `--config-dir`."""

import glob
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from framework.config import files
from framework.core.errors import ConfigError, suggest
from framework.registry import plugins

_PACKAGE = Path(__file__).parents[1]
BUILT_IN = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"  # installed, or a checkout


class Sources:
    """The folders that hold YAML files, and the groups and options in them."""

    def __init__(self, user_folders: Sequence[str]) -> None:
        self.folders = [BUILT_IN]
        self._broken: list[str] = []
        for point in plugins("configs"):
            try:
                spec = find_spec(point.module)
            except Exception:
                spec = None
            if spec and spec.submodule_search_locations:
                self.folders += map(Path, spec.submodule_search_locations)
            else:
                self._broken.append(point.name)
        for folder in user_folders:
            if not Path(folder).expanduser().is_dir():
                raise ConfigError(f"--config-dir: there is no folder '{folder}'. Check the path.")
        given = dict.fromkeys(Path(folder).expanduser().resolve() for folder in user_folders)
        self.user_folders = [folder for folder in given if folder not in map(Path.resolve, self.folders)]
        self.folders = list(dict.fromkeys([*self.folders, *self.user_folders]))

    def groups(self) -> list[str]:
        """The names of the config groups, such as `trainer`."""
        return sorted({path.parent.name for path in self._matching("*/*")})

    def options(self, group: str) -> list[str]:
        """The names of one group's options, such as `xgboost`."""
        return sorted({path.stem for path in self._matching(f"{glob.escape(group)}/*")})

    def primary(self, name: str) -> Path | None:
        """The file to start from under this name, unless it is ours."""
        folders = self.user_folders if name == "config" else self.folders
        return _only(f"The file '{name}'", [path for folder in folders for path in files.named(folder, name)])

    def check(self, group: str, option: str) -> None:
        """Raise ConfigError unless the group has this option."""
        if not self.find(group, option):
            broken = f" The configs of {', '.join(self._broken)} cannot be loaded." if self._broken else ""
            raise ConfigError(f"{group}={option}: no such option. {suggest(option, self.options(group))}{broken}")

    def find(self, group: str, option: str) -> Path | None:
        """An option's file, or None if there is none."""
        paths = [path for folder in self.folders for path in files.named(folder, f"{group}/{option}")]
        return _only(f"{group}={option}", paths)

    def _matching(self, pattern: str) -> list[Path]:
        return [
            path
            for folder in self.folders
            for extension in files.EXTENSIONS
            for path in folder.glob(pattern + extension)
        ]


def _only(what: str, paths: Sequence[Path]) -> Path | None:
    """The one file among several of the same name, or None. Raises ConfigError if they differ.

    Hydra would silently take the first. A mere copy does no harm.
    """
    for other in paths[1:]:
        if files.read(other) != files.read(paths[0]):
            raise ConfigError(f"{what} is defined twice, in {paths[0]} and {other}. Rename the second.")
    return paths[0] if paths else None
