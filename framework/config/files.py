"""Reads YAML files as editors on any system save them."""

import codecs
import io
import re
from pathlib import Path
from typing import Any, cast

from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.plugins.config_source import ConfigResult
from omegaconf import DictConfig, OmegaConf

_COMPUTED = "_computed_"
"""A key whose value, from a resolver, is merged into its file as if it were written there. Later settings win."""


def open_yaml(path: Path) -> io.StringIO:
    saved = path.read_bytes()
    try:
        text = saved.decode("utf-16" if saved[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
    except UnicodeDecodeError:
        text = saved.decode("cp1252", errors="replace")
    stream = io.StringIO(text, newline=None)
    stream.name = str(path)  # for the place in an error
    return stream


class AnyEncodingSource(FileConfigSource):
    """Hydra's own source reads only UTF-8, and misses the `# @package` line behind a byte-order mark."""

    @staticmethod
    def scheme() -> str:
        return "yaml"

    def load_config(self, config_path: str) -> ConfigResult:
        stream = open_yaml(Path(self.path, self._normalize_file_name(config_path)))
        header = self._get_header_dict(re.sub(r"(?m)^(---|%YAML.*)\s*$", "", stream.getvalue()))
        config: Any = OmegaConf.load(stream)
        if isinstance(config, DictConfig) and _COMPUTED in config:
            computed = OmegaConf.to_container(OmegaConf.masked_copy(config, _COMPUTED), resolve=True)
            del config[_COMPUTED]
            config = OmegaConf.merge(config, cast(dict[str, Any], computed)[_COMPUTED])
        return ConfigResult(self.provider, self.full_path(), config, header)
