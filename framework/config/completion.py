"""Tab completion, by Hydra's plugins for bash, zsh and fish."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress

from hydra._internal.hydra import Hydra
from hydra.core.utils import env_override

from framework.config.loader import NAME, Loader
from framework.core.errors import ConfigError

_AS_MODULE = re.compile(rf"^\s*\S*python[\d.]*\s+-m\s+{NAME}\b")

# Hydra's script knows `python script.py` and installed commands, but not `python -m`.
_BASH_FOR_MODULE = f"""
_{NAME}_module_completion()
{{
    local words=($COMP_LINE)
    if [ "${{words[1]}} ${{words[2]}}" == "-m {NAME}" ] && (( COMP_CWORD > 2 )); then
        local choices=$(COMP_LINE=$COMP_LINE "${{words[0]}}" -m {NAME} -sc query=bash)
        COMPREPLY=($(compgen -W "$choices" -- "${{words[$COMP_CWORD]}}"))
        compopt -o nospace 2>/dev/null
    fi
}}
complete -o default -F _{NAME}_module_completion python python3"""


def line_so_far() -> str:
    """What has been typed, with the command's name as one word."""
    return _AS_MODULE.sub(NAME, os.environ.get("COMP_LINE", ""))


def complete(loader: Loader, request: Sequence[str]) -> None:
    """Carry out `install=<shell>`, `uninstall=<shell>` or `query=<shell>`."""
    if len(request) != 1 or not re.fullmatch(r"(install|uninstall|query)=\w+", request[0]):
        raise ConfigError(f'To complete with the tab key, run: eval "$(python -m {NAME} -sc install=bash)"')
    hydra = Hydra(NAME, loader)
    if request[0].startswith("query="):
        # A line that is half typed often cannot be composed, and a message would land in the middle of it.
        with suppress(Exception, SystemExit), env_override({"COMP_LINE": line_so_far()}):
            hydra.shell_completion(loader.name, list(request))
        return
    program, sys.argv[0] = sys.argv[0], NAME  # Hydra names the command after it
    try:
        with loader.composing():
            hydra.shell_completion(loader.name, list(request))
    finally:
        sys.argv[0] = program
    if request[0] == "install=bash":
        print(_BASH_FOR_MODULE)
    elif request[0] == "uninstall=bash":
        print(f"complete -r {NAME} python python3")
