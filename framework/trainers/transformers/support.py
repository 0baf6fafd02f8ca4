"""Names what a durable Trainer cannot do, before anything is stored."""

import logging

from transformers import Trainer

from framework.core.errors import ConfigError
from framework.trainers.torch import ranks

log = logging.getLogger(__name__)

_SHARDED = "spreads the state over the processes, and one rank must hold all of it"
_REFUSED = {
    "deepspeed": _SHARDED,
    "fsdp": _SHARDED,
    "parallelism_config": _SHARDED,
    "auto_find_batch_size": "makes the model depend on the machine's memory",
    "enable_jit_checkpoint": "takes over SIGTERM, on which the run is saved anyway",
}


def check(trainer: Trainer) -> None:
    """Raise ConfigError for what cannot work, and warn of what will have no effect."""
    args = trainer.args
    is_on = {name: getattr(args, name) for name in _REFUSED}
    is_on |= {"deepspeed": trainer.is_deepspeed_enabled, "fsdp": trainer.is_fsdp_enabled}  # a launcher may ask too
    for name, reason in _REFUSED.items():
        if is_on[name]:
            raise ConfigError(f"The training argument {name} {reason}. Turn it off.")
    if ranks.launched() != args.world_size:
        raise ConfigError(
            f"{ranks.launched()} processes were started, but the Trainer knows of {args.world_size}. "
            "Without a GPU, set use_cpu=True."
        )
    if args.push_to_hub:
        log.warning("push_to_hub pushes nothing during a durable run. Set publishing=huggingface for that.")
