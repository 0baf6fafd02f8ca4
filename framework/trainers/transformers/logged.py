"""Turns what a Trainer logs into a step's metrics."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

_EVALUATION = "eval_"
# These measure the machine, and would make the history differ from run to run.
_TIMINGS = ("_runtime", "_per_second", "_model_preparation_time", "_jit_compilation_time")
_MEMORY = ("_mem_cpu_", "_mem_gpu_")


def as_metrics(logs: Mapping[str, Any]) -> dict[str, float]:
    """The single numbers among the logs. `loss` becomes `train/loss`, and `eval_loss` becomes `valid/loss`."""
    values = {name: as_json(value) for name, value in logs.items() if _is_about_the_model(name)}
    return {metric_name(name): float(value) for name, value in values.items() if isinstance(value, Real)}


def metric_name(logged: str) -> str:
    return f"valid/{logged.removeprefix(_EVALUATION)}" if logged.startswith(_EVALUATION) else f"train/{logged}"


def as_json(value: Any) -> Any:
    """A logged value without NumPy's and PyTorch's types. Any other object is only described."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return value if isinstance(value, Real) else str(value)


def _is_about_the_model(name: str) -> bool:
    return not (name == "epoch" or name.endswith(_TIMINGS) or any(part in name for part in _MEMORY))
