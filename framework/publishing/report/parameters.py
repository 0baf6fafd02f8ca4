"""The names and values of a study's parameters, as its page and the terminal show them."""

import json
from collections.abc import Iterable

_USUAL_PREFIX = "trainer.params."


def short_names(keys: Iterable[str]) -> dict[str, str]:
    """Each key without the usual prefix, unless it would then read as another of the keys."""
    short = {key: key.removeprefix(_USUAL_PREFIX) for key in keys}
    return {key: key if name in short else name for key, name in short.items()}


def exact(value: object) -> str:
    """A value with all its digits, so that a copy of it trains the same model."""
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
