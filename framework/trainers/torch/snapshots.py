"""Turns a training state into snapshots that copy only the tensors that have changed.

A tensor that stays the same between two snapshots *settles*: it is copied once into a lasting file, which later
snapshots share. That goes by content alone, so it does not matter how or why a tensor changes.
"""

from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import torch
from safetensors.torch import save_file

from framework.contracts import Content, ModelFiles, Snapshot
from framework.trainers.torch import digests
from framework.trainers.torch.state import STRUCTURE, Packed, copied

Tensors = Mapping[str, torch.Tensor]

_FILE_SIZE = 64 * 2**20  # a restore downloads and checks several files at once
_LEAST_WORTH_SETTLING = 64 * 2**10
_MOST_HASHED_IN_A_PAUSE = 16 * 2**20


@dataclass(frozen=True)
class _Seen:
    """What a tensor was at the last snapshot."""

    sample: object
    digest: str | None
    """None if the sample was enough to show a change."""


@dataclass(frozen=True)
class _LastingFile:
    content: ModelFiles
    size: int
    current: dict[str, int]
    """The size of each of its tensors that has not changed since."""


class Snapshots:
    """Takes one attempt's snapshots of a state."""

    def __init__(self) -> None:
        self._seen: dict[str, _Seen] = {}
        self._files: list[_LastingFile] = []
        self._numbers = count()
        self._check: Future[list[str]] | None = None

    def begin(self, state: Any) -> None:
        """Note the state before the first step, so that the first snapshot already knows what has not changed."""
        tensors = Packed(state).tensors.items()
        self._seen = {name: _Seen(digests.sample_of(tensor), digests.of_tensor(tensor)) for name, tensor in tensors}

    def take(self, state: Any, *, at_once: bool = False) -> Snapshot:
        """Copy what has changed, and leave the writing to the background.

        Large settled tensors are only sampled now, and hashed while training goes on. If one has changed after all,
        the snapshot is not confirmed. With `at_once` they are hashed now, for a step that must not lose its checkpoint.
        """
        packed = Packed(state)
        tensors = packed.tensors
        missed = self._check.result() if self._check else []
        self._check = None
        for name in missed:
            del self._seen[name]
        self._files = [file for file in self._files if sum(file.current.values()) * 2 > file.size]  # or mostly stale

        settled = {name: size for file in self._files for name, size in file.current.items()}
        hashes_later = not (at_once or missed) and sum(settled.values()) > _MOST_HASHED_IN_A_PAUSE
        unchanged = self._unchanged(tensors, trusted=settled if hashes_later else {})
        for file in self._files:
            for name in file.current.keys() - unchanged.keys():
                del file.current[name]
        self._files = [file for file in self._files if file.current]
        self._settle({name: tensor for name, tensor in unchanged.items() if name not in settled})

        lasting = ModelFiles()
        for file in self._files:
            lasting |= file.content
        stored = {name for file in self._files for name in file.current}
        groups = _in_groups({name: tensor for name, tensor in tensors.items() if name not in stored})
        files = {f"changed-{number}.safetensors": _copied_file(group) for number, group in enumerate(groups)}
        files[STRUCTURE] = packed.encode([*lasting, *files])
        if not hashes_later:
            return Snapshot(files, lasting=lasting)
        check = self._start_check({name: tensor for name, tensor in unchanged.items() if name in settled})
        return Snapshot(files, lasting=lasting, confirm=lambda: not check.result())

    def _unchanged(self, tensors: Tensors, trusted: Mapping[str, int]) -> dict[str, torch.Tensor]:
        """The tensors that are as they were at the last snapshot. For the `trusted`, an equal sample is enough."""
        earlier = self._seen
        self._seen = {}
        unchanged = {}
        for name, tensor in tensors.items():
            before = earlier.get(name)
            sample = digests.sample_of(tensor)
            if before is None or before.sample != sample:
                self._seen[name] = _Seen(sample, None)
                continue
            self._seen[name] = before if name in trusted else _Seen(sample, digests.of_tensor(tensor))
            if self._seen[name] == before:
                unchanged[name] = tensor
        return unchanged

    def _settle(self, tensors: Tensors) -> None:
        if _size(tensors) < _LEAST_WORTH_SETTLING:
            return
        for group in _in_groups(tensors):
            content = ModelFiles({f"settled-{next(self._numbers)}.safetensors": _copied_file(group)})
            sizes = {name: tensor.nbytes for name, tensor in group.items()}
            self._files.append(_LastingFile(content, _size(group), sizes))

    def _start_check(self, tensors: Tensors) -> Future[list[str]]:
        """Hash live tensors in a thread, whose result names those that have changed.

        One that has its old hash now had it at the snapshot too, a moment ago.
        """
        expected = {name: self._seen[name].digest for name in tensors}

        def changed() -> list[str]:
            return [name for name, tensor in tensors.items() if digests.of_tensor(tensor) != expected[name]]

        pool = ThreadPoolExecutor(1, thread_name_prefix="framework-check")
        self._check = pool.submit(changed)
        pool.shutdown(wait=False)
        return self._check


def expected_bytes(model: torch.nn.Module) -> int:
    """About how much changes between two snapshots: the trained weights, and two moments of each, as in Adam."""
    return 3 * sum(parameter.nbytes for parameter in model.parameters() if parameter.requires_grad)


def _copied_file(tensors: Tensors) -> Content:
    return partial(save_file, {name: copied(tensor) for name, tensor in tensors.items()})


def _in_groups(tensors: Tensors) -> Iterator[Tensors]:
    """The tensors in their order, cut into one group for each file."""
    group: dict[str, torch.Tensor] = {}
    size = 0
    for name, tensor in tensors.items():
        group[name] = tensor
        size += tensor.nbytes
        if size >= _FILE_SIZE:
            yield group
            group = {}
            size = 0
    if group:
        yield group


def _size(tensors: Tensors) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())
