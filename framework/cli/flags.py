"""The command's flags, which are Hydra's. Everything else is an override."""

import argparse
from typing import NoReturn

from framework.core.errors import ConfigError

_TOPICS = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")


class Parser(argparse.ArgumentParser):
    """Unlike Hydra's own parser, it takes flags between overrides and several folders, and quotes no value back."""

    def __init__(self) -> None:
        super().__init__(add_help=False, allow_abbrev=False)
        self.add_argument("overrides", nargs="*")
        self.add_argument("-h", "--help", action="store_true")
        self.add_argument("--hydra-help", action="store_true")
        self.add_argument("--version", action="store_true")
        self.add_argument("-r", "--run", action="store_true")
        self.add_argument("-m", "--multirun", action="store_true")
        self.add_argument("-cd", "--config-dir", action="append", default=[])
        self.add_argument("-cp", "--config-path")
        self.add_argument("-cn", "--config-name", default="config")
        self.add_argument("-c", "--cfg", choices=["job", "hydra", "all"])
        self.add_argument("-p", "--package")
        self.add_argument("--resolve", action="store_true")
        self.add_argument("-i", "--info", nargs="?", const="all")
        self.add_argument("-sc", "--shell-completion", action="store_true")

    def error(self, message: str) -> NoReturn:
        reason = message.partition("=")[0]  # what follows may be a secret
        raise ConfigError(f"{reason}. Settings are written key=value, without dashes. See --help.")


def parse(arguments: list[str] | None) -> argparse.Namespace:
    """The flags and the overrides among these arguments, or else among the process's own."""
    flags = Parser().parse_intermixed_args(arguments)
    if flags.info and "=" in flags.info:  # `--info` has taken an override for its topic
        flags.overrides.insert(0, flags.info)
        flags.info = "all"
    if flags.info not in (None, *_TOPICS):
        raise ConfigError(f"--info takes one of {', '.join(_TOPICS)}.")
    if flags.package and not flags.cfg:
        raise ConfigError("--package chooses a part of what --cfg prints. Add --cfg job.")
    if flags.run and flags.multirun:
        raise ConfigError("--run asks for one job, and --multirun for a sweep. Remove one.")
    return flags
