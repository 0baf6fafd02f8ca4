"""Removes runs and studies, in an order that any kill may cut short.

1. Fence each run with a claim, which stops a stalled attempt, and mark it, which turns away new ones and all readers.
2. Check that no attempt came in between. If one did, take the marks back.
3. Delete the files, and the marks last.
"""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from uuid import uuid4

from framework.core import records
from framework.core.errors import StorageError, TakenOverError
from framework.runs import activity, layout
from framework.runs.activity import Activity
from framework.runs.deletion_mark import Mark
from framework.storage import Store
from framework.storage.remembering import remembering
from framework.tasks.deletion.holdings import Holdings, names_of

_AT_ONCE = 8


@dataclass(frozen=True)
class Doomed:
    """A run or a study that is to be deleted, as it was when that was decided."""

    folder: Store
    mark: Mark
    is_marked: bool
    """Whether an earlier command has begun to delete it."""
    last_attempt: int
    activity: Activity


def remove(doomed: Sequence[Doomed], with_output: bool) -> None:
    """Delete these. Raises TakenOverError, with nothing deleted, if one of them has come to life."""
    studies = [each for each in doomed if each.mark.kind == "study"]
    runs = [each for each in doomed if each.mark.kind == "run"]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        # A study is marked first and goes last, so that it never looks whole, and a rerun finds its trials by it.
        for study in studies:
            study.mark.write(study.folder)
        outcomes = list(pool.map(_seize, runs))
        if not all(outcomes):
            for each in (*runs, *studies):
                if not each.is_marked:
                    each.folder.delete([layout.DELETION_MARK])
            url = runs[outcomes.index(False)].folder.url
            raise TakenOverError(f"A process has just started {url}, so nothing was deleted. Run this command again.")
        for group in (runs, studies):
            list(pool.map(lambda each: _empty(each, with_output), group))


def _seize(run: Doomed) -> bool:
    """Fence and mark a run. Returns False if an attempt has claimed it, or has beaten, since it was looked at."""
    if run.is_marked:
        return True
    fence = records.encode({"id": uuid4().hex, "time": time.time(), activity.FOR_DELETION: True})
    if run.folder.create(layout.claim(run.last_attempt + 1), fence) != fence:
        return False
    run.mark.write(run.folder)
    return activity.of_run(remembering(run.folder)).last_seen == run.activity.last_seen


def _empty(doomed: Doomed, with_output: bool) -> None:
    folder = doomed.folder
    folder.sweep()
    # It lists again after each round, since a write of a stalled attempt may have been under way.
    while names := set(names_of(Holdings.of(folder, doomed.mark, with_output).own)) - {layout.DELETION_MARK}:
        claims = {name for name in names if name.startswith(f"{layout.ATTEMPTS}/")}
        # The claims go last and the oldest first, so that an attempt finds either a newer claim or its own one gone.
        _delete(folder, sorted(names - claims))
        _delete(folder, sorted(claims, key=lambda name: (len(name.partition(".")[0]), name)))
    _delete(folder, [layout.DELETION_MARK])
    folder.remove_empty_folders()


def _delete(folder: Store, names: Sequence[str]) -> None:
    if busy := folder.delete(names):
        raise StorageError(f"The platform is still copying {(folder / min(busy)).url}. Run the same command again.")
