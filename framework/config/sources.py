"""Where YAML comes from: our `conf` folder, plugins' packages and the user's `--config-dir`."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from framework.errors import ConfigError, suggest
from framework.registry import plugins

_PACKAGE = Path(__file__).parents[1]
BUILT_IN = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"  # installed, or a checkout


class Sources:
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
            self.folders.append(Path(folder).expanduser().resolve())
        self.folders = list(dict.fromkeys(self.folders))

    def groups(self) -> list[str]:
        found = {path.parent.name for folder in self.folders for path in folder.glob("*/*.yaml")}
        return sorted(found)

    def options(self, group: str) -> list[str]:
        return sorted({path.stem for folder in self.folders for path in (folder / group).glob("*.yaml")})

    def files(self, name: str) -> list[Path]:
        paths = (folder / f"{name.removesuffix('.yaml')}.yaml" for folder in self.folders)
        return [path for path in paths if path.is_file()]

    def check(self, group: str, option: str) -> None:
        """Hydra would silently take the first of two options with one name."""
        files = self.files(f"{group}/{option}")
        if len(files) > 1:
            raise ConfigError(f"{group}={option} is defined twice, in {files[0]} and {files[1]}. Rename the second.")
        if not files:
            broken = f" The configs of {', '.join(self._broken)} cannot be loaded." if self._broken else ""
            raise ConfigError(f"{group}={option}: no such option. {suggest(option, self.options(group))}{broken}")
