"""Seeds the global random generators from a position in training, so that a resume needs none of their state."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np
import torch

_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator, torch.Generator)
_GLOBAL_GENERATORS = (random.random.__self__, np.random.mtrand._rand, torch.default_generator)  # type: ignore[attr-defined]


class Purpose(IntEnum):
    """Ends a position, so that two kinds of draw at the same place get different seeds. Stored runs depend on these."""

    BATCH = 1
    STEP = 2
    ORDER = 3
    EPOCH = 4


def derived(*position: int) -> int:
    """The seed for a position."""
    return int(np.random.SeedSequence(position).generate_state(1)[0])


def reseed(*position: int) -> None:
    """Seed Python, NumPy and PyTorch from a position in training, such as a seed, a rank and an iteration."""
    seed = derived(*position)
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.manual_seed(seed)


def is_own_generator(value: object) -> bool:
    """Whether this is a random generator that `reseed` does not reach."""
    return issubclass(type(value), _GENERATORS) and not any(value is each for each in _GLOBAL_GENERATORS)


@contextmanager
def random_state_kept() -> Iterator[None]:
    """Afterwards the generators that `reseed` sets are as they were before."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []  # type: ignore[no-untyped-call]
    try:
        with torch.random.fork_rng(devices=gpus):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def reseed_for_step(seed: int, rank: int, step: int) -> None:
    """Seed all that a step draws, such as dropout."""
    reseed(seed, rank, step, 0, Purpose.STEP)


def reseed_for_epoch(seed: int, rank: int, epoch: int) -> None:
    """Seed what is drawn at the start of an epoch, before its first batch."""
    reseed(seed, rank, epoch, 0, Purpose.EPOCH)


def chosen_seed(otherwise: int) -> int:
    """The seed that the program has given to PyTorch. Without one, PyTorch draws a seed of 64 bits."""
    seed = torch.initial_seed()
    return seed if seed < 2**32 else otherwise
