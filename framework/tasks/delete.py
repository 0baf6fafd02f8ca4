"""`task=delete`. Its parts are in `deletion/`."""

import re
import time
from fnmatch import fnmatchcase
from typing import Any, Literal

from framework.contracts import Job, Task
from framework.core.errors import ConfigError, TakenOverError, suggest
from framework.runs import activity
from framework.runs.claim import attempt_numbers
from framework.runs.deletion_mark import is_marked
from framework.storage import Store
from framework.tasks.deletion import holdings, removal
from framework.tasks.deletion.holdings import Holdings
from framework.tasks.deletion.removal import Doomed
from framework.tasks.deletion.selection import Selection, each_at_once
from framework.tasks.terminal import print_table

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


class Delete(Task):
    """Lists the runs and studies that `run.name`, or `match` and `older_than`, choose. `confirm` deletes them."""

    def __init__(
        self,
        match: str | None = None,
        older_than: str | float | None = None,
        with_output: bool = False,
        confirm: bool = False,
        format: Literal["table", "json"] = "table",
    ) -> None:
        if match == "":  # as an unset variable gives it
            raise ConfigError("task.match is empty. Give a glob such as 'flights-*', or '*' for every run.")
        self._match = match
        self._age = None if older_than is None else _seconds(older_than)
        self._with_output = with_output
        self._confirm = confirm
        self.format = format

    def run(self, job: Job) -> dict[str, Any]:
        root = job.storage.root
        selection = self._select(root, job)
        doomed = each_at_once(lambda name: _doomed(root, name, selection), sorted(selection.going))
        entries = each_at_once(self._entry, doomed)
        if self._confirm:
            removal.remove(doomed, self._with_output)
        return {
            "url": root.url,
            "confirmed": self._confirm,
            "runs": entries,
            "files": sum(entry["files"] for entry in entries),
            "bytes": sum(entry["bytes"] for entry in entries),
            "kept": [{"name": name, "reason": reason} for name, reason in sorted(selection.kept.items())],
        }

    def show(self, result: dict[str, Any]) -> None:
        from rich.filesize import decimal

        runs = result["runs"]
        rows = [
            [run["name"], run["kind"], activity.in_words(run["last_seen"]), run["files"], decimal(run["bytes"])]
            for run in runs
        ]
        verb = "Deleted" if result["confirmed"] else "To delete"
        title = f"{verb} in {result['url']}: {len(runs)}, with {result['files']:,} files of {decimal(result['bytes'])}"
        print_table(title, ["name", "kind", "last seen", "files", "size"], rows)
        if kept := result["kept"]:
            print_table(f"\nKept: {len(kept)}", ["name", "because"], [[each["name"], each["reason"]] for each in kept])
        if foreign := [[run["name"], name] for run in runs for name in run["foreign"]]:
            print_table("\nThese files stay, since no record shows them to be ours", ["in", "file"], foreign)
            if result["confirmed"]:
                print("They belong to no run now, so remove them yourself once you no longer need them.")
        if runs and not result["confirmed"]:
            if any(name.startswith("output/") for _, name in foreign):
                print("\nAdd task.with_output=true to include all of output/.", end="")
            print("\nNothing was deleted. Add task.confirm=true to delete.")

    def _select(self, root: Store, job: Job) -> Selection:
        """Choose what goes. A run that is named and has to stay is an error."""
        name = job.run.name
        has_filter = self._match is not None or self._age is not None
        if name and has_filter:  # the name may come from a config.yaml, and so not show in the command
            raise ConfigError(
                f"task=delete takes either run.name, which is '{name}', or task.match and task.older_than. "
                "To choose by those, add run.name=null."
            )
        if not name and not has_filter:
            raise ConfigError(
                "task=delete takes either run.name=<name>, or one or both of task.match=<glob> and "
                "task.older_than=<age>. For every run, use task.match='*'."
            )
        if job.model.name:
            raise ConfigError("task=delete deletes runs, and never a model's versions. Set model.name=null.")
        selection = Selection(root)
        known = sorted([*selection.kinds, *selection.unreadable])
        if not name:
            matching = [each for each in known if fnmatchcase(each, self._match or "*")]
            selection.choose(matching, None if self._age is None else time.time() - self._age)
        elif name in known:
            selection.choose([name])
        elif any(each.startswith(f"{name}-fold-") for each in known):
            raise ConfigError(f"'{name}' is a cross-validation. Choose its runs with task.match='{name}-fold-*'.")
        else:
            raise ConfigError(f"run.name: there is no run '{name}' in {root.url}. {suggest(name, known)}")
        if self._confirm:
            selection.watch_the_silent()
        if name in selection.kept:
            raise _refusal(str(name), selection)
        return selection

    def _entry(self, doomed: Doomed) -> dict[str, Any]:
        files = Holdings.of(doomed.folder, doomed.mark, self._with_output)
        return {
            "name": doomed.folder.name,
            "url": doomed.folder.url,
            "kind": doomed.mark.kind,
            "last_seen": doomed.activity.last_seen,
            "files": len(files.own),
            "bytes": sum(entry.size for entry in files.own),
            "foreign": holdings.names_of(files.foreign),
        }


def _doomed(root: Store, name: str, selection: Selection) -> Doomed:
    seen = selection.seen / name
    mark = holdings.mark_for(seen, selection.kinds[name])
    last_attempt = max(attempt_numbers(seen), default=0)
    return Doomed(root / name, mark, is_marked(seen), last_attempt, selection.activity_of(name))


def _refusal(name: str, selection: Selection) -> ConfigError | TakenOverError:
    """The error for a named run that stays. For a study, it adds why the run stays that holds it back."""
    reason = selection.kept[name]
    if run := next((run for run in selection.kept if reason == f"its run {run} stays"), None):
        reason += f", since {selection.kept[run]}"
    kind = TakenOverError if selection.live else ConfigError
    return kind(f"'{name}' cannot be deleted: {reason}.")


def _seconds(age: str | float) -> float:
    """The seconds in an age such as `30d`. A bare number is refused, since a wrong guess at its unit would delete."""
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", str(age))):
        raise ConfigError(f"task.older_than is '{age}'. Write a number with s, m (minutes), h, d or w, such as 30d.")
    return float(found[1]) * _SECONDS_IN[found[2]]
