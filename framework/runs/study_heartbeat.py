"""A study's heartbeat. Its trials' own do not cover the time in which one reads its data or waits in a queue."""

import logging
import threading
import time
from contextlib import AbstractContextManager

from framework.core.errors import StorageError
from framework.runs import heartbeat
from framework.runs.deletion_mark import is_marked
from framework.runs.heartbeat import Beat
from framework.runs.study import Study
from framework.storage import Store

log = logging.getLogger(__name__)

_NUMBER = 1  # a study has no attempts, so all processes that work on it share one file


def latest(study: Store) -> Beat | None:
    """The latest beat in a study's folder."""
    return Beat.of(study, _NUMBER)


def beating(study: Study) -> AbstractContextManager[None]:
    """Beat until the block ends, and then record the end."""
    folder = study.folder.trying_once(heartbeat.REQUEST_SECONDS)

    def beat(*, ended: bool) -> None:
        try:
            if not is_marked(folder) and Study(folder).exists():  # a beat must not bring a deleted folder back
                Beat(time.time(), ended).write(folder, _NUMBER)
        except (StorageError, RuntimeError) as error:  # the second comes from a client while Python exits
            log.debug("A heartbeat was not stored: %s", error)

    def beat_until(stop: threading.Event) -> None:
        beat(ended=False)
        while not stop.wait(heartbeat.BEAT_SECONDS):
            beat(ended=False)
        beat(ended=True)

    return heartbeat.on_a_thread(beat_until)
