"""`task=status`."""

import logging
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from typing import Any, Literal

from framework.contracts import Job, ModelFiles, Task
from framework.contracts.model import SCHEMA_FILE
from framework.core.errors import ConfigError, DamageError
from framework.core.printable import escaped
from framework.models.versions.registered_model import FOLDER, RegisteredModel
from framework.publishing import metric_groups
from framework.publishing.needs import Needs
from framework.runs import activity, deletion_mark, layout, status, study_status
from framework.runs.study import Study
from framework.storage import Store
from framework.storage.remembering import remembering
from framework.tasks import listing
from framework.tasks.rankings import print_trials
from framework.tasks.terminal import cell, print_table

log = logging.getLogger(__name__)

Entries = list[dict[str, Any]]

_RUNS_AT_ONCE = 32


class Status(Task):
    """Shows one run, study or model, or lists all. With `verify` it reads every stored file and checks its hash.

    `match` is a glob on the names to list, and `sort` the metric by which to list the runs.
    """

    def __init__(
        self,
        format: Literal["table", "json"] = "table",
        verify: bool = False,
        match: str | None = None,
        sort: str | None = None,
    ) -> None:
        self.format = format
        self._verify = verify
        self._match = match
        self._sort = sort

    def run(self, job: Job) -> dict[str, Any]:
        if (self._match or self._sort) and (job.run.name or job.model.name):
            raise ConfigError("task.match and task.sort are for the listing. Add run.name=null model.name=null.")
        root = job.storage.root
        seen = remembering(root)  # a run's summary, its activity and its environment come from the same few records
        runs: Entries = []
        studies: Entries = []
        models: Entries = []
        if job.run.name and _is_study(seen / job.run.name):
            result = self._describe(Study(seen / job.run.name))
            result |= listing.about_study(seen, result)
            studies = [result]
        elif job.run.name:
            result = _describe_run(seen, job.run.name)
            runs = [result]
        elif job.model.name:
            result = RegisteredModel.existing(root, job.model.name).describe()
            models = [result]
        else:
            names = self._matching(seen.folders())
            runs = _runs(seen, names)
            if self._sort:
                runs = listing.best_first(seen, runs, self._sort, job.monitor.mode)
            others = set(names) - {FOLDER, *(run["name"] for run in runs)}
            studies = study_status.summarise_all(seen / name for name in sorted(others))
            studies = [study | listing.about_study(seen, study) for study in studies]
            models = _models(root, self._matching(root.folders(FOLDER)), is_strict=self._verify)
            result = {"url": root.url, "runs": runs, "studies": studies, "models": models}
        if self._verify:
            _verify(root, runs, studies, models, result)
        return result

    def show(self, result: dict[str, Any]) -> None:
        if "runs" in result:
            _show_all(result, self._sort)
        elif "champion" in result:
            _show_model(result)
        elif "trials" in result:
            _show_study(result)
        else:
            _show_run(result)
        entries = [*result["runs"], *result["studies"], *result["models"]] if "runs" in result else [result]
        if self._verify and not any(entry["damage"] for entry in entries):
            print("Every stored hash matches.")

    def _matching(self, names: list[str]) -> list[str]:
        return [name for name in names if fnmatchcase(name, self._match or "*")]

    def _describe(self, study: Study) -> dict[str, Any]:
        if deletion_mark.is_marked(study.folder):
            return study_status.half_deleted(study)
        try:
            return study_status.describe(study)
        except DamageError:
            if not self._verify or not study_status.verify(study):
                raise
            return study_status.damaged(study)  # so that every fault is listed, and not only the first


def _is_study(folder: Store) -> bool:
    mark = deletion_mark.Mark.on(folder)
    return mark.kind == "study" if mark else Study(folder).exists()


def _describe_run(root: Store, name: str) -> dict[str, Any]:
    run = root / name
    described = status.describe(run) or status.existing(root, name)  # the second refuses a name that is no run's
    if described["status"] == "finished":  # until then the stored model may be an earlier step's
        described |= _threshold(run)
    return described | listing.about_run(run)


def _runs(root: Store, names: list[str]) -> Entries:
    """The runs among these folders. One of a later release is skipped with a warning."""

    def completed(run: dict[str, Any]) -> dict[str, Any] | None:
        try:
            return run | listing.about_run(root / run["name"])
        except ConfigError as error:
            log.warning("%s", error)
            return None

    with ThreadPoolExecutor(_RUNS_AT_ONCE) as pool:
        return list(filter(None, pool.map(completed, status.summarise_all(root, names))))


def _threshold(run: Store) -> dict[str, float]:
    """The threshold of a run's exported model under that key, or nothing if it has none."""
    schema = run.get(f"{layout.MODEL}/{SCHEMA_FILE}")
    threshold = Needs.of(ModelFiles.of({SCHEMA_FILE: schema})).threshold if schema else None
    return {} if threshold is None else {"threshold": threshold}


def _models(root: Store, names: list[str], is_strict: bool) -> list[dict[str, Any]]:
    """These registered models. Unless `is_strict`, one that cannot be read is skipped with a warning."""

    def describe(name: str) -> dict[str, Any] | None:
        try:
            return RegisteredModel(root, name).describe()
        except (ConfigError, DamageError) as error:
            if is_strict:
                raise
            log.warning("%s", error)
            return None

    with ThreadPoolExecutor(8) as pool:
        return [model for model in pool.map(describe, names) if model and model["versions"]]


def _verify(root: Store, runs: Entries, studies: Entries, models: Entries, result: dict[str, Any]) -> None:
    """Add each entry's `damage`, and raise DamageError if there is any."""
    for run in runs:
        run["damage"] = status.verify(root / run["name"])
    for study in studies:
        study["damage"] = _damage_of(Study(root / study["name"]), verified={run["name"] for run in runs})
    for model in models:
        model["damage"] = RegisteredModel(root, model["name"]).verify()
    if damage := [f"\n  {entry['name']}/{fault}" for entry in (*runs, *studies, *models) for fault in entry["damage"]]:
        advice = "A run's own command falls back past it and repairs its model."
        if any(study["damage"] for study in studies):
            advice += " For a study, delete any damaged record of its own and run its command again."
        error = DamageError(f"Found damage:{''.join(damage)}\n{advice}")
        error.output = result
        raise error


def _damage_of(study: Study, verified: set[str]) -> list[str]:
    """The faults of a study's records and of its winner's run, by paths from the study's folder."""
    faults = study_status.verify(study)
    run = study_status.winning_run(study)
    if run and run.name not in verified and status.summarise(run):
        faults += [f"../{run.name}/{fault}" for fault in status.verify(run)]
    return faults


def _show_all(result: dict[str, Any], sorted_by: str | None) -> None:
    _show_runs(result["url"], result["runs"], sorted_by)
    rows = []
    for study in result["studies"]:
        best = study["best"]
        winner = [best["run"], f"{study['metric']} {cell(best['value'])}"] if best else [None, None]
        rows.append([study["name"], study["status"], study["trials"], *winner, _alive(study)])
    if rows:
        print_table(f"\nStudies: {len(rows)}", ["study", "status", "trials", "winner", "its value", "alive"], rows)
    rows = []
    for model in result["models"]:
        metrics = next((_metrics(each) for each in model["versions"] if each["version"] == model["champion"]), None)
        rows.append([model["name"], len(model["versions"]), model["champion"], metrics, _pairs(_aliases(model))])
    if rows:
        print_table(f"\nModels: {len(rows)}", ["model", "versions", "champion", "its metrics", "aliases"], rows)


def _show_runs(url: str, runs: Entries, sorted_by: str | None) -> None:
    columns: dict[str, list[Any]] = {
        "run": [run["name"] for run in runs],
        "status": [run["status"] for run in runs],
        "step": [run["step"] for run in runs],
        "best step": [run["best_step"] for run in runs],
        "metrics": list(map(_metrics, runs)),
        "alive": list(map(_alive, runs)),
        "last seen": [activity.in_words(run["last_seen"]) for run in runs],
    }
    if sorted_by and any(sorted_by in run["metrics"].keys() - metric_groups.in_brief(run["metrics"]) for run in runs):
        columns[sorted_by] = [run["metrics"].get(sorted_by) for run in runs]
    if any(run["tags"] for run in runs):
        columns["tags"] = [_pairs(run["tags"]) for run in runs]
    print_table(f"Runs in {url}: {len(runs)}", list(columns), zip(*columns.values(), strict=True))


def _show_run(run: dict[str, Any]) -> None:
    rows = [
        [
            saved["step"],
            saved["attempt"],
            "damaged" if saved["damaged"] else ", ".join(saved["kept_by"]),
            _metrics(saved),
        ]
        for saved in run["checkpoints"]
    ]
    title = f"{run['url']}: {run['status']} at step {run['step']}  {_metrics(run)}"
    if "threshold" in run:
        title += f"  threshold {cell(run['threshold'])}"
    print_table(title, ["checkpoint", "attempt", "kept by", "metrics"], rows)
    if tested := metric_groups.of_test(run["metrics"]):
        print_table(
            "\nOn the test rows", [name.removeprefix(metric_groups.TEST) for name in tested], [[*tested.values()]]
        )
    if run["status"] == deletion_mark.STATUS:
        print(escaped(deletion_mark.advice(run["name"])))
    else:
        _show_origin(run)


def _show_origin(run: dict[str, Any]) -> None:
    """Whether a run is alive, its tags, and how its latest attempt was started."""
    environment = run["environment"] or {}
    git = environment.get("git") or {}
    facts = {
        "alive": _alive(run),
        "last seen": activity.in_words(run["last_seen"]),
        "tags": _pairs(run["tags"]),
        **{name: environment.get(name) for name in ("command", "user", "host")},
        "git commit": git and f"{git['commit']}{', with uncommitted changes' if git['dirty'] else ''}",
        "versions": ", ".join(f"{name} {number}" for name, number in environment.get("versions", {}).items()),
    }
    print()
    for name, value in facts.items():
        if value:  # as plain lines, since a table would fold the command
            print(f"{name:<12}{escaped(value)}")


def _show_study(study: dict[str, Any]) -> None:
    title = f"{study['url']}: {study['status']}{', and alive' if study['alive'] else ''}"
    if best := study["best"]:
        title += f"  best trial {best['number']}  {study['metric']} {cell(best['value'])}"
    print_trials(title, study["trials"], study["metric"] or "value")
    if study["status"] == deletion_mark.STATUS:
        print(escaped(deletion_mark.advice(study["name"])))


def _show_model(model: dict[str, Any]) -> None:
    rows = []
    for each in model["versions"]:
        verdict = "promoted" if each["promoted"] else "rejected"
        state = "champion" if each["version"] == model["champion"] else verdict
        rows.append([each["version"], each["parent"], state, _metrics(each), each["gate"]["reason"]])
    title = f"{model['url']}: the champion is version {cell(model['champion'])}"
    print_table(title, ["version", "parent", "state", "metrics", "gate"], rows)
    rows = [
        [alias, number, " > ".join(str(entry["version"]) for entry in model["alias_history"].get(alias, ()))]
        for alias, number in _aliases(model).items()
    ]
    if rows:
        print_table("\nAliases", ["alias", "version", "history"], rows)


def _aliases(model: dict[str, Any]) -> dict[str, int]:
    """A model's aliases apart from the champion, which has its own place."""
    return {alias: number for alias, number in model["aliases"].items() if alias != "champion"}


def _alive(entry: dict[str, Any]) -> str:
    return "yes" if entry["alive"] else "no"


def _pairs(values: Mapping[str, object]) -> str | None:
    return "  ".join(f"{name}={value}" for name, value in values.items()) or None


def _metrics(entry: dict[str, Any]) -> str:
    return "  ".join(f"{name} {cell(value)}" for name, value in metric_groups.in_brief(entry["metrics"]).items())
