"""A study's trials as a table for the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from framework.publishing.report.parameters import exact, short_names
from framework.tasks.terminal import print_table


def print_trials(title: str, trials: Sequence[Mapping[str, Any]], metric: str) -> None:
    """Print trials, as `Trial.summary` gives them and in ranked order. Only the complete ones get a rank."""
    names = short_names(key for trial in trials for key in trial["params"])
    rows = []
    for place, trial in enumerate(trials, 1):
        rank = place if trial["state"] == "complete" else None
        params = [exact(trial["params"][key]) if key in trial["params"] else None for key in names]
        rows.append([rank, trial["number"], trial["state"], trial["value"], trial["steps"], *params, trial["run"]])
    print_table(title, ["rank", "trial", "state", metric, "steps", *names.values(), "run"], rows)
