from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

from framework.contracts import Job, Task
from framework.errors import ConfigError, DamageError, suggest
from framework.runs import status
from framework.storage import Store
from framework.tasks.tables import cell, print_table

_RUNS_AT_ONCE = 32


class Status(Task):
    """Shows one run, or lists all. With `verify` it reads every stored file and checks its hash."""

    def __init__(self, format: Literal["table", "json"] = "table", verify: bool = False) -> None:
        self.format, self._verify = format, verify

    def run(self, job: Job) -> dict[str, Any]:
        root = job.storage.root
        result = self._one(root, job.run.name) if job.run.name else self._all(root)
        runs = result.get("runs", [result]) if self._verify else []
        for run in runs:
            run["damage"] = status.verify(root / run["name"])
        if damage := [f"\n  {run['name']}/{fault}" for run in runs for fault in run["damage"]]:
            error = DamageError(
                f"Found damage:{''.join(damage)}\nA run's own command falls back past it and repairs its model."
            )
            error.output = result
            raise error
        return result

    def show(self, result: dict[str, Any]) -> None:
        if "runs" in result:
            rows = [
                [run["name"], run["status"], run["step"], run["best_step"], _metrics(run)] for run in result["runs"]
            ]
            print_table(
                f"Runs in {result['url']}: {len(rows)}", ["run", "status", "step", "best step", "metrics"], rows
            )
        else:
            rows = [
                [
                    saved["step"],
                    saved["attempt"],
                    "damaged" if saved["damaged"] else ", ".join(saved["kept_by"]),
                    _metrics(saved),
                ]
                for saved in result["checkpoints"]
            ]
            title = f"{result['url']}: {result['status']} at step {result['step']}  {_metrics(result)}"
            print_table(title, ["checkpoint", "attempt", "kept by", "metrics"], rows)
        if self._verify and not any(run["damage"] for run in result.get("runs", [result])):
            print("Every stored hash matches.")

    def _one(self, root: Store, name: str) -> dict[str, Any]:
        if described := status.describe(root / name):
            return described
        raise ConfigError(f"run.name: there is no run '{name}' in {root.url}. {suggest(name, root.folders())}")

    def _all(self, root: Store) -> dict[str, Any]:
        with ThreadPoolExecutor(_RUNS_AT_ONCE) as pool:
            runs = pool.map(status.summarise, [root / name for name in root.folders() if name != "models"])
            return {"url": root.url, "runs": list(filter(None, runs))}


def _metrics(entry: dict[str, Any]) -> str:
    return "  ".join(f"{name} {cell(value)}" for name, value in entry["metrics"].items())
