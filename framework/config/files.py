"""Reads YAML files as editors on any system save them."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import yaml
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult
from omegaconf import DictConfig, OmegaConf
from omegaconf._utils import get_yaml_loader

from framework.config import limits
from framework.core.errors import ConfigError
from framework.core.text import WINDOWS_1252, detect_encoding

EXTENSIONS = (".yaml", ".yml")

_COMPUTED = "_computed_"
"""A key whose value, from a resolver, is merged into its file as if it were written there. Later settings win."""

_loaded: ContextVar[set[Path] | None] = ContextVar("loaded", default=None)


def stem(name: str) -> str:
    """The name without its `.yaml` or `.yml` extension."""
    return re.sub(r"\.ya?ml$", "", name)


def named(folder: Path, name: str) -> list[Path]:
    """The existing files that a name, with or without its extension, may mean."""
    return [path for extension in EXTENSIONS if (path := folder / f"{stem(name)}{extension}").is_file()]


def read(path: Path) -> Any:
    """A file's mapping or list, as plain values."""
    return deepcopy(_parsed(_text_of(path), str(path)))


@contextmanager
def recording(paths: set[Path]) -> Iterator[None]:
    """Add the files that Hydra loads to `paths`."""
    token = _loaded.set(paths)
    try:
        yield
    finally:
        _loaded.reset(token)


class AnyEncodingSource(FileConfigSource):
    """A Hydra config source for `.yaml` and `.yml` files in any usual encoding.

    Hydra's own source reads only `.yaml` in UTF-8, and misses the `# @package` line behind a byte-order mark.
    """

    @staticmethod
    def scheme() -> str:
        return "yaml"

    def is_config(self, config_path: str) -> bool:
        return bool(named(Path(self.path), config_path))

    def list(self, config_path: str, results_filter: ObjectType | None) -> Any:
        """The names of a group's options, or of the groups within it."""
        entries = [path for path in (Path(self.path) / config_path).iterdir() if not path.name.startswith((".", "__"))]
        names = set()
        if results_filter is not ObjectType.GROUP:
            names |= {path.stem for path in entries if path.suffix in EXTENSIONS and path.is_file()}
        if results_filter is not ObjectType.CONFIG:
            names |= {path.name for path in entries if path.is_dir()}
        return sorted(names)

    def load_config(self, config_path: str) -> ConfigResult:
        path = named(Path(self.path), config_path)[0]
        return self._result(path, read(path))

    def _result(self, path: Path, content: Any) -> ConfigResult:
        """A file's content as Hydra expects it, with its `# @package` header and its computed settings."""
        if (paths := _loaded.get()) is not None:
            paths.add(path)
        header = self._get_header_dict(re.sub(r"(?m)^(---|%YAML.*)\s*$", "", _text_of(path)))
        config: Any = OmegaConf.create(content)
        if isinstance(config, DictConfig) and _COMPUTED in config:
            computed = OmegaConf.to_container(OmegaConf.masked_copy(config, _COMPUTED), resolve=True)
            del config[_COMPUTED]
            config = OmegaConf.merge(config, cast(dict[str, Any], computed)[_COMPUTED])
        return ConfigResult(self.provider, self.full_path(), config, header)


def _text_of(path: Path) -> str:
    """A file's text, decoded and with plain line feeds. A file past the size limit is refused."""
    try:
        with path.open("rb") as file:
            saved = file.read(limits.MOST_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
    if len(saved) > limits.MOST_BYTES:
        raise ConfigError(f"{path} is past the limit of {limits.MOST_BYTES // 2**20} MiB for settings. Shorten it.")
    encoding = detect_encoding(io.BytesIO(saved))
    try:
        # A comment in another code page may hold bytes that Windows-1252 leaves undefined.
        text = saved.decode(encoding, errors="replace" if encoding == WINDOWS_1252 else "strict")
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not valid {encoding.upper()} text. Save it as UTF-8.") from error
    return io.StringIO(text.removeprefix("\ufeff"), newline=None).read()


@lru_cache(maxsize=64)
def _parsed(text: str, name: str) -> Any:
    """The YAML's mapping or list. It is cached, since Hydra loads each file several times for each choice of groups."""
    stream = io.StringIO(text)
    stream.name = name  # so that an error names the file
    limits.check_yaml(stream)
    stream.seek(0)
    content = yaml.load(stream, _Loader)
    if not isinstance(content, dict | list | None):
        raise ConfigError(f"{name} holds a single value. Write its settings as 'key: value', one a line.")
    return {} if content is None else content


class _Loader(get_yaml_loader()):  # type: ignore[misc]
    """A safe YAML loader that refuses any repeated key. OmegaConf's own notices one only if it is text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if (key.tag, key.value) in seen:
                    raise yaml.MarkedYAMLError(problem=f"found duplicate key {key.value}", problem_mark=key.start_mark)
                seen.add((key.tag, key.value))
        return super().construct_mapping(node, deep)
