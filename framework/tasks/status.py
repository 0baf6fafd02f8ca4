"""`task=status`."""

import logging
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

from framework.contracts import Job, ModelFiles, Task
from framework.contracts.model import SCHEMA_FILE
from framework.core.errors import ConfigError, DamageError
from framework.models.versions.registered_model import FOLDER, RegisteredModel
from framework.publishing import metric_groups
from framework.publishing.needs import Needs
from framework.runs import layout, status, study_status
from framework.runs.study import Study
from framework.storage import Store
from framework.tasks.rankings import print_trials
from framework.tasks.terminal import cell, print_table

log = logging.getLogger(__name__)

Entries = list[dict[str, Any]]


class Status(Task):
    """Shows one run, study or model, or lists all. With `verify` it reads every stored file and checks its hash."""

    def __init__(self, format: Literal["table", "json"] = "table", verify: bool = False) -> None:
        self.format = format
        self._verify = verify

    def run(self, job: Job) -> dict[str, Any]:
        root = job.storage.root
        runs: Entries = []
        studies: Entries = []
        models: Entries = []
        if job.run.name and (study := Study(root / job.run.name)).exists():
            result = self._describe(study)
            studies = [result]
        elif job.run.name:
            result = status.existing(root, job.run.name)
            if result["status"] == "finished":  # until then the stored model may be an earlier step's
                result |= _threshold(root / job.run.name)
            runs = [result]
        elif job.model.name:
            result = RegisteredModel.existing(root, job.model.name).describe()
            models = [result]
        else:
            names = root.folders()
            runs = status.summarise_all(root, names)
            others = set(names) - {FOLDER, *(run["name"] for run in runs)}
            studies = study_status.summarise_all(root / name for name in sorted(others))
            models = _models(root, is_strict=self._verify)
            result = {"url": root.url, "runs": runs, "studies": studies, "models": models}
        if self._verify:
            _verify(root, runs, studies, models, result)
        return result

    def show(self, result: dict[str, Any]) -> None:
        if "runs" in result:
            _show_all(result)
        elif "champion" in result:
            _show_model(result)
        elif "trials" in result:
            _show_study(result)
        else:
            _show_run(result)
        entries = [*result["runs"], *result["studies"], *result["models"]] if "runs" in result else [result]
        if self._verify and not any(entry["damage"] for entry in entries):
            print("Every stored hash matches.")

    def _describe(self, study: Study) -> dict[str, Any]:
        try:
            return study_status.describe(study)
        except DamageError:
            if not self._verify or not study_status.verify(study):
                raise
            return study_status.damaged(study)  # so that every fault is listed, and not only the first


def _threshold(run: Store) -> dict[str, float]:
    """The threshold of a run's exported model under that key, or nothing if it has none."""
    schema = run.get(f"{layout.MODEL}/{SCHEMA_FILE}")
    threshold = Needs.of(ModelFiles.of({SCHEMA_FILE: schema})).threshold if schema else None
    return {} if threshold is None else {"threshold": threshold}


def _models(root: Store, is_strict: bool) -> list[dict[str, Any]]:
    """Each registered model. Unless `is_strict`, one that cannot be read is skipped with a warning."""

    def describe(name: str) -> dict[str, Any] | None:
        try:
            return RegisteredModel(root, name).describe()
        except (ConfigError, DamageError) as error:
            if is_strict:
                raise
            log.warning("%s", error)
            return None

    with ThreadPoolExecutor(8) as pool:
        return [model for model in pool.map(describe, root.folders(FOLDER)) if model and model["versions"]]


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


def _show_all(result: dict[str, Any]) -> None:
    rows = [[run["name"], run["status"], run["step"], run["best_step"], _metrics(run)] for run in result["runs"]]
    print_table(f"Runs in {result['url']}: {len(rows)}", ["run", "status", "step", "best step", "metrics"], rows)
    rows = []
    for study in result["studies"]:
        best = study["best"]
        winner = [best["run"], f"{study['metric']} {cell(best['value'])}"] if best else [None, None]
        rows.append([study["name"], study["status"], study["trials"], *winner])
    if rows:
        print_table(f"\nStudies: {len(rows)}", ["study", "status", "trials", "winner", "its value"], rows)
    rows = []
    for model in result["models"]:
        metrics = next((_metrics(each) for each in model["versions"] if each["version"] == model["champion"]), None)
        rows.append([model["name"], len(model["versions"]), model["champion"], metrics])
    if rows:
        print_table(f"\nModels: {len(rows)}", ["model", "versions", "champion", "its metrics"], rows)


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


def _show_study(study: dict[str, Any]) -> None:
    title = f"{study['url']}: {study['status']}"
    if best := study["best"]:
        title += f"  best trial {best['number']}  {study['metric']} {cell(best['value'])}"
    print_trials(title, study["trials"], study["metric"] or "value")


def _show_model(model: dict[str, Any]) -> None:
    rows = []
    for each in model["versions"]:
        verdict = "promoted" if each["promoted"] else "rejected"
        state = "champion" if each["version"] == model["champion"] else verdict
        rows.append([each["version"], each["parent"], state, _metrics(each), each["gate"]["reason"]])
    title = f"{model['url']}: the champion is version {cell(model['champion'])}"
    print_table(title, ["version", "parent", "state", "metrics", "gate"], rows)


def _metrics(entry: dict[str, Any]) -> str:
    return "  ".join(f"{name} {cell(value)}" for name, value in metric_groups.in_brief(entry["metrics"]).items())
