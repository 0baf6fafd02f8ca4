"""Takes one release through all the publishers that are on."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from framework.contracts import Publisher, Release
from framework.contracts.publishing import Receipt
from framework.core.errors import PublishError, StorageError

log = logging.getLogger(__name__)


def publish(
    publishers: Mapping[str, Publisher], release: Release, results: dict[str, Any], fence: Callable[[], None]
) -> None:
    """Publish, and put each publisher's result in `results`. Those that are in it already are skipped.

    One that fails does not stop the others, unless it `decides`. PublishError is raised at the end.
    """
    failures = []
    is_cleared = True
    for name, publisher in sorted(publishers.items(), key=lambda item: not item[1].decides):
        if name in results and not publisher.decides:
            continue
        if not is_cleared:
            log.info("Not publishing to %s, since this model is not the champion.", name)
            results[name] = {"skipped": "this model is not the champion"}
            continue
        fence()
        try:
            results[name] = publisher.publish(release)
        except StorageError as error:
            failures.append(str(error))
            if publisher.decides:
                break
            continue
        receipt = Receipt.of(results[name])
        is_cleared = receipt.is_champion or not publisher.decides
        if receipt.incomplete:
            failures.append(f"The model went to {name}, but {receipt.incomplete}")
    if failures:
        raise PublishError(failures, "The model is safe in storage. The same command only publishes.")
