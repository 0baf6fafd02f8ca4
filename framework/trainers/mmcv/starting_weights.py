"""Oversees how MMEngine loads the checkpoints that `load_from` and `init_cfg` name."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch
from mmengine.runner import CheckpointLoader, Runner
from mmengine.runner import checkpoint as loaders

from framework.core.errors import ConfigError
from framework.trainers.mmcv import credentials, downloads
from framework.trainers.mmcv.arrivals import Load, observed
from framework.trainers.mmcv.checkpoint_files import read
from framework.trainers.torch.overrides import overridden

_NO_SUCH_PREFIX = " is not in the pretrained model"  # how MMEngine's assertion ends

_loads: WeakKeyDictionary[Runner, list[Load]] = WeakKeyDictionary()


def load_safely(runner: Runner, earlier: Sequence[Load] = ()) -> None:
    """Have a Runner read its starting weights under `weights_only`, which it does as training begins.

    `earlier` is what it loaded while it was built.
    """
    loads = _loads.setdefault(runner, list(earlier))
    runner._init_model_weights = weights_only(loads)(runner._init_model_weights)
    runner.load_or_resume = weights_only(loads)(runner.load_or_resume)


def check_arrival(runner: Runner, tried: Sequence[Load] = ()) -> None:
    """Raise ConfigError if one of the Runner's checkpoints gave its model nothing.

    `tried` are the loads of a spare model. They repeat the Runner's own so far, and so count in their place.
    """
    loads = tried or _loads.get(runner, ())
    for number, load in enumerate(loads):
        load.check(later=loads[number + 1 :])


@contextmanager
def weights_only(loads: list[Load]) -> Iterator[None]:
    """Within this block, MMEngine reads only the tensors and plain values of a checkpoint, wherever that lies.

    Each checkpoint is added to `loads`.
    """
    fetch_and_load = CheckpointLoader.load_checkpoint
    original = vars(CheckpointLoader)["load_checkpoint"]

    def load_checkpoint(filename: str, *arguments: Any, **options: Any) -> Any:
        shown = filename.partition("?")[0]  # a URL's query may be a signature
        loads.append(Load(shown))
        # Each of MMEngine's loaders ends in `torch.load`. The one for URLs asks it to unpickle everything.
        with (
            overridden(torch, load=lambda file, map_location=None, **_: read(file, map_location, shown)),
            overridden(loaders, load_url=_load_url),
        ):
            return fetch_and_load(filename, *arguments, **options)

    CheckpointLoader.load_checkpoint = load_checkpoint
    try:
        with observed(loads), credentials.output_redacted():
            yield
    except AssertionError as error:
        if not str(error).endswith(_NO_SUCH_PREFIX):
            raise
        prefix = str(error).removesuffix(_NO_SUCH_PREFIX)
        raise ConfigError(f"No key in {loads[-1].name} begins with {prefix!r}. Correct init_cfg's prefix.") from error
    finally:
        CheckpointLoader.load_checkpoint = original


def _load_url(url: str, model_dir: str | None = None, **options: Any) -> Any:
    """Have PyTorch load a URL from our copy of it."""

    def read_copy(copy: Path) -> Any:
        options["file_name"] = copy.name
        return torch.hub.load_state_dict_from_url(url, str(copy.parent), **options)

    return downloads.load(url, Path(model_dir or Path(torch.hub.get_dir(), "checkpoints")), read_copy)
