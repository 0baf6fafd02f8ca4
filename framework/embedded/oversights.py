"""Names what a program's own loop does that a resume would not repeat. None of it is certain, so it only warns."""

import inspect
import io
import linecache
import logging
import random
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from types import FrameType
from typing import Any, TypeVar

import numpy as np
import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from framework.trainers.torch import streams, variables
from framework.trainers.torch.seeds import is_own_generator

T = TypeVar("T")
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


def iterators_among(alive: list[object]) -> set[int]:
    """The ids of the iterators among these objects. Open files do not count, since a loader may rewind them."""
    kinds = {kind for kind in set(map(type, alive)) if hasattr(kind, "__next__") and not issubclass(kind, io.IOBase)}
    return {id(each) for each in alive if type(each) in kinds}


def warn_of_lasting_iterator(loader: Any, older: set[int]) -> None:
    """Warn if the batches come from one of the iterators that are `older` than the loop, and so outlast an epoch."""
    if streams.keeper_of(loader) is not None:
        return
    if id(loader) in older or any(id(value) in older for _, value in variables.of_loader(loader)):
        log.warning(
            "The batches come from an iterator that was made before the loop. A resume begins it anew, so it is not "
            "exact after the first epoch. Make it anew in each epoch, or use a stream with state_dict."
        )


def watched_for_draws(batches: Iterator[T], caller: FrameType, state: Mapping[str, Any]) -> Iterator[T]:
    """The batches. If the first step draws from a random generator among the caller's variables, that is a warning."""
    held = _reachable(state.values())
    named = {**caller.f_globals, **caller.f_locals}
    own = {name: each for name, each in named.items() if is_own_generator(each) and id(each) not in held}
    return _watched(batches, own) if own else batches


def _watched(batches: Iterator[T], generators: Mapping[str, Any]) -> Iterator[T]:
    before = {name: _state_of(each) for name, each in generators.items()}
    yield from islice(batches, 1)
    if drawn := [name for name, each in generators.items() if _state_of(each) != before[name]]:
        log.warning(
            "The loop draws from %s, which a resume does not put back, so it is not exact. "
            "Draw from the global generators of Python, NumPy or PyTorch, or keep it in an entry of the state.",
            " and ".join(drawn),
        )
    yield from batches


def _state_of(generator: Any) -> object:
    """A value that changes whenever a random generator is drawn from."""
    if isinstance(generator, torch.Generator):
        return generator.get_state().tolist()
    if isinstance(generator, np.random.RandomState):
        return repr(generator.get_state())
    if isinstance(generator, np.random.Generator):
        return repr(generator.bit_generator.state)
    return None if isinstance(generator, random.SystemRandom) else generator.getstate()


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
