"""Keeps a config's credentials out of the copies and logs that MMEngine writes into its work folder."""

import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.logging import MMLogger
from mmengine.runner import Runner

from framework.core.secrets import MASK, mask, redact
from framework.trainers.torch.overrides import overridden

log = logging.getLogger(__name__)

# Shorter values turn up in ordinary text, so they are replaced only where they stand in quotes.
_SHORTEST_UNQUOTED = 6


class MaskedConfig(Config):  # type: ignore[misc]
    """A config that prints without its secrets. Every dump, log line and tracker of MMEngine's uses `to_dict`."""

    def to_dict(self, keep_imported: bool = False) -> Any:
        settings = super().to_dict(keep_imported)
        return _shown(settings, mask(settings))


def mask_secrets(config: Config) -> None:
    """Make a config print without its secrets from now on.

    Our own log learns the secrets too, since MMEngine's errors may quote them.
    """
    object.__setattr__(config, "__class__", MaskedConfig)
    config.to_dict()


@contextmanager
def output_redacted() -> Iterator[None]:
    """Redact secrets, such as a URL's signature, from what MMEngine prints or logs within this block.

    We act on the streams, since MMEngine also writes to its log file without the logger.
    """
    handlers = MMLogger.get_current_instance().handlers
    streams = {sys.stdout, *(handler.stream for handler in handlers if isinstance(handler, logging.StreamHandler))}
    with ExitStack() as stack:
        for stream in filter(None, streams):
            stack.enter_context(overridden(stream, write=partial(_write_redacted, stream.write)))
        yield


def _write_redacted(write: Callable[[str], int], text: str) -> int:
    return write(redact(text))


def scrub_work_dir(runner: Runner) -> list[str]:
    """Remove the secrets from the config and log that a Runner has already written.

    Returns the names of the files that must not be synced.
    """
    settings = Config.to_dict(runner.cfg)
    mask_secrets(runner.cfg)
    secrets = sorted(set(_differences(settings, runner.cfg.to_dict())), key=lambda pair: -len(pair[0]))
    if not secrets or runner.rank:
        return []
    folder = Path(runner.work_dir)
    source = runner.cfg.filename
    dumps = [folder / Path(source).name] if source else []
    stamp = "[0-9]" * 8 + "_" + "[0-9]" * 6
    for pattern in (f"{stamp}.py", f"{stamp}/*.log", f"{stamp}/vis_data/config.py"):
        dumps += folder.glob(pattern)
    withheld = []
    for path in filter(Path.is_file, dumps):
        if source and path.resolve() == Path(source).resolve():  # the user's own file, which must stay as it is
            log.warning("%s holds credentials, so it is not synced.", path)
            withheld.append(f"/{path.name}")
        else:
            _scrub(path, secrets)
    return withheld


def _scrub(path: Path, secrets: list[tuple[str, str]]) -> None:
    text = before = path.read_text("utf-8", "surrogateescape")
    for secret, shown in secrets:
        text = text.replace(repr(secret), repr(shown))
        if len(secret) >= _SHORTEST_UNQUOTED:
            text = text.replace(secret, shown)
    if text != before:
        path.write_text(text, "utf-8", "surrogateescape")  # in place, since MMEngine goes on appending to its log


def _shown(value: Any, masked: Any) -> Any:
    """A setting as it may be printed, given its masked form.

    Only text is hidden, and no class name, so that the dump of a config without secrets can be run again.
    """
    if isinstance(value, Mapping):
        hidden = masked if isinstance(masked, Mapping) else dict.fromkeys(value, MASK)
        return {key: item if key == "type" else _shown(item, hidden[key]) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = list(map(_shown, value, masked if isinstance(masked, list) else [MASK] * len(value)))
        return items if isinstance(value, list) else tuple(items)
    return masked if isinstance(value, str) else value


def _differences(value: Any, shown: Any) -> Iterator[tuple[str, str]]:
    """Each secret in the settings, paired with the text that is shown for it."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _differences(item, shown[key])
    elif isinstance(value, list | tuple):
        for pair in zip(value, shown, strict=True):
            yield from _differences(*pair)
    elif isinstance(value, str) and value and value != shown:
        yield value, shown
