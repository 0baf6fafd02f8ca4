"""Makes the order of a loader's samples follow from the seed and the epoch."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from framework.trainers.torch.overrides import overridden
from framework.trainers.torch.seeds import Purpose, derived, reseed


def parts_of(loader: Any) -> list[Any]:
    """A loader, its data set, and its samplers, however deeply they wrap each other."""
    parts = [loader]
    for part in parts:
        inner = (getattr(part, name, None) for name in ("batch_sampler", "sampler"))
        parts += [each for each in inner if each is not None and not any(each is known for known in parts)]
    return [*parts, loader.dataset] if hasattr(loader, "dataset") else parts


def own_seed(part: Any) -> int | None:
    """The seed of the generator that a program has given to a loader or a sampler."""
    generator = getattr(part, "generator", None)
    # torchdata's sampler makes a generator of its own, with a seed drawn by chance.
    is_given = isinstance(generator, torch.Generator) and not type(part).__module__.startswith("torchdata.")
    return generator.initial_seed() if generator and is_given else None


@contextmanager
def ordered_for(loader: Any, seed: int, epoch: int) -> Iterator[None]:
    """Within this block, the loader is set to the epoch, and all that it draws from is seeded for that."""
    with ExitStack() as stack:
        for part in parts_of(loader):
            if hasattr(part, "set_epoch"):
                part.set_epoch(epoch)
            if isinstance(generator := getattr(part, "generator", None), torch.Generator):
                fresh = torch.Generator(generator.device)
                fresh.manual_seed(derived(seed, own_seed(part) or 0, epoch, Purpose.ORDER))
                stack.enter_context(overridden(part, generator=fresh))
        reseed(seed, epoch, Purpose.ORDER)
        yield
