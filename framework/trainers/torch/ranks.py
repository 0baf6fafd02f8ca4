"""Agreement between the processes that `torchrun` starts. In a single process each function does next to nothing."""

import atexit
import logging
import os
import signal
import weakref
from collections.abc import Iterable
from typing import Any, TypeVar

import torch
from torch import distributed

from framework.core import signals
from framework.core.errors import ConfigError

log = logging.getLogger(__name__)

T = TypeVar("T")

# The CPU process groups: one for each world, since a program may leave its process group and join another.
# The references are weak because a group's threads end only when nothing holds the group.
_cpu_groups: weakref.WeakValueDictionary[object, distributed.ProcessGroup] = weakref.WeakValueDictionary()


def join() -> None:
    """Join the process group, if `torchrun` has started several processes."""
    if launched() > 1 and not distributed.is_initialized():
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
        distributed.init_process_group("nccl" if torch.cuda.is_available() else "gloo")


def check_joined() -> None:
    """Raise ConfigError if `torchrun` has started several processes, and the program has not brought them together."""
    if launched() > 1 and not distributed.is_initialized():
        raise ConfigError("WORLD_SIZE names several processes. Call torch.distributed.init_process_group first.")


def leave() -> None:
    """Leave the process group, if there is one."""
    if distributed.is_initialized():
        distributed.destroy_process_group()


def launched() -> int:
    """The number of processes that were started to train together, whether or not they have joined."""
    return distributed.get_world_size() if distributed.is_initialized() else int(os.environ.get("WORLD_SIZE", 1))


def count() -> int:
    """The number of processes that train together."""
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    """This process's number among them."""
    return distributed.get_rank() if distributed.is_initialized() else 0


def is_leader() -> bool:
    """Whether this is rank 0."""
    return rank() == 0


def from_leader(value: T) -> T:
    """Broadcast rank 0's value, and return it on every rank. All ranks must call it together."""
    box = [value]
    if count() > 1:
        distributed.broadcast_object_list(box, src=0, group=_on_cpu())
    return box[0]


def to_leader(value: T) -> list[T]:
    """Every rank's value on rank 0, and nothing on the others. All ranks must call it together."""
    if count() == 1:
        return [value]
    values: list[Any] = [None] * count() if is_leader() else []
    distributed.gather_object(value, values or None, dst=0, group=_on_cpu())
    return values


def pass_on_signals() -> None:
    """Pass a signal that any rank has received on to rank 0, which decides for all when to save and stop."""
    if count() > 1:
        own = signals.received()
        number = torch.tensor(own.exit_code - 128 if own else 0)
        distributed.all_reduce(number, distributed.ReduceOp.MAX, group=_on_cpu())
        if number and not own:
            signal.raise_signal(int(number))


def warn_of_changing_sums(networks: Iterable[object]) -> None:
    """Name the one way in which more than two ranks cannot resume exactly.

    DistributedDataParallel regroups the gradients after a process's first step, which changes the order in which the
    ranks' values are added. Of two values, the order does not matter.
    """
    parallel = [each for each in networks if isinstance(each, torch.nn.parallel.DistributedDataParallel)]
    keeps_groups = parallel and all(each.find_unused_parameters and not each.static_graph for each in parallel)
    if count() > 2 and is_leader() and not keeps_groups:
        log.warning(
            "With more than two processes, a resume may differ from an unbroken run by rounding. "
            "It is exact if DistributedDataParallel has find_unused_parameters=True and no static graph."
        )


def share_buffers(model: torch.nn.Module) -> None:
    """Copy rank 0's buffers to every rank.

    Each rank has batch statistics of its own. Validation must use rank 0's, which are the ones exported.
    """
    if count() > 1:
        for buffer in model.buffers():
            distributed.broadcast(buffer, src=0)


def _on_cpu() -> distributed.ProcessGroup:
    """A process group that communicates on the CPU, whatever device trains."""
    world = weakref.ref(distributed.group.WORLD)
    if world not in _cpu_groups:
        _cpu_groups[world] = distributed.new_group(backend="gloo")
    return _cpu_groups[world]


@atexit.register
def _leave_cpu_group() -> None:
    """Destroy the CPU process group at exit, which ends its threads, unless the program has destroyed all groups.

    A thread that frees its last tensors while Python shuts down aborts the process.
    """
    if distributed.is_initialized() and weakref.ref(distributed.group.WORLD) in _cpu_groups:
        distributed.destroy_process_group(_on_cpu())
