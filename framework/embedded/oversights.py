"""Names what a program's own loop does that a resume would not repeat. None of it is certain, so it only warns."""

import inspect
import linecache
import logging
import re
from collections.abc import Iterable, Mapping
from types import FrameType
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

log = logging.getLogger(__name__)

_COUNTING = r"\b(enumerate|islice|zip)\("
_STEPPING = (Optimizer, LRScheduler)
_DEPTH = 4  # such as a wrapper, its scheduler, that one's list, and a scheduler in it


def warn_of_counting(caller: FrameType) -> None:
    """Warn if the code that asks for the batches also counts them, in that line or through a variable."""
    lines = linecache.getlines(caller.f_code.co_filename)[caller.f_lineno - 1 :]
    counting = [line for line in lines[:1] if re.search(_COUNTING, line)]
    if lines and (variable := re.match(r"\s*(\w+) =|\s*with .* as (\w+):", lines[0])):
        counting += [line for line in lines if re.search(rf"{_COUNTING}{variable[1] or variable[2]}\b", line)]
    if any(not re.search(r"\.(batch|step)\b", line) for line in counting):
        log.warning(
            "A count of run.batches starts anew in a resume, which then is not exact if the count steers training, "
            "as in gradient accumulation. Use run.batch or run.step for it."
        )


def warn_of_missing_state(state: Mapping[str, Any], parameters: set[torch.Tensor], alive: list[object]) -> None:
    """Warn of the objects among those `alive` that train these parameters, and that the state does not hold."""
    held = _reachable(state.values())
    kinds = {kind for kind in set(map(type, alive)) if issubclass(kind, _STEPPING) or kind.__name__ == "Accelerator"}
    for each in (each for each in alive if type(each) in kinds):
        kind = type(each)
        if issubclass(kind, _STEPPING) and id(each) not in held and _trains(each, parameters):
            log.warning("The program's %s is not in the state, so a resume is not exact. Add it there.", kind.__name__)
        if kind.__name__ == "Accelerator" and inspect.getattr_static(each, "gradient_state", None):
            _warn_of_accumulation(each)


def _warn_of_accumulation(accelerator: Any) -> None:
    if accelerator.gradient_accumulation_steps > 1:
        log.warning(
            "accelerator.accumulate counts the batches for itself, so a resume is not exact. "
            "Accumulate by run.batch instead."
        )


def _trains(each: Any, parameters: set[torch.Tensor]) -> bool:
    groups = getattr(getattr(each, "optimizer", each), "param_groups", ())
    return any(parameter in parameters for group in groups for parameter in group["params"])


def _reachable(entries: Iterable[Any]) -> set[int]:
    """The ids of the entries, and of what they wrap."""
    level = list(entries)
    found = set(map(id, level))
    for _ in range(_DEPTH):
        inner: list[Any] = []
        for each in level:
            if isinstance(each, list | tuple):
                inner += each
            elif not isinstance(each, LRScheduler):
                inner += (each if isinstance(each, dict) else getattr(each, "__dict__", {})).values()
            else:  # it has its optimiser, but does not save it
                inner += getattr(each, "_schedulers", ())
        level = [each for each in inner if id(each) not in found]
        found.update(map(id, level))
    return found
