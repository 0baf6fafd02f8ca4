"""Takes one release through all the publishers that are on."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from framework.contracts import Publisher, Release
from framework.core.errors import StorageError

log = logging.getLogger(__name__)


def publish(
    publishers: Mapping[str, Publisher], release: Release, results: dict[str, Any], fence: Callable[[], None]
) -> None:
    """Fills `results`, skipping the publishers that are in it already. One that fails does not stop the others."""
    failures, is_cleared = [], True
    for name, publisher in sorted(publishers.items(), key=lambda item: not item[1].decides):
        if name in results and not publisher.decides:
            continue
        if not is_cleared:
            log.info("Not publishing to %s, since this model is not the champion.", name)
            results[name] = {"skipped": "this model is not the champion"}
            continue
        fence()
        try:
            results[name] = result = publisher.publish(release)
        except StorageError as error:
            failures.append(str(error))
            if publisher.decides:
                break
            continue
        is_cleared = bool(result.get("is_champion")) or not publisher.decides
        if missing := result.get("incomplete"):
            failures.append(f"The model went to {name}, but {missing}")
    if failures:
        raise StorageError("\n".join([*failures, "The model is safe in storage. The same command only publishes."]))
