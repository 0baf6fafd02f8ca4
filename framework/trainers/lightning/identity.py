"""What shapes a model among Lightning's own objects, as the flat keys of a run's identity."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from framework.core.secrets import without_credentials
from framework.trainers.lightning import loaders
from framework.trainers.lightning.internals import is_a, is_lightnings_own
from framework.trainers.torch import identity
from framework.trainers.torch.values import detailed, public_fields

_TRAINER_SETTINGS = (
    "accumulate_grad_batches",
    "check_val_every_n_epoch",
    "gradient_clip_algorithm",
    "gradient_clip_val",
    "limit_train_batches",
    "limit_val_batches",
    "min_epochs",
    "min_steps",
    "overfit_batches",
    "precision",
    "reload_dataloaders_every_n_epochs",
    "val_check_interval",
)
_CALLBACK_SETTINGS = {
    "EarlyStopping": (
        "monitor mode min_delta patience check_finite stopping_threshold divergence_threshold _check_on_train_epoch_end"
    ),
    "WeightAveraging": "_use_buffers _kwargs update_every_n_steps update_starting_at_step update_starting_at_epoch",
    "StochasticWeightAveraging": "_swa_lrs _swa_epoch_start _annealing_epochs _annealing_strategy _avg_fn",
    "GradientAccumulationScheduler": "scheduling",
    "BaseFinetuning": (
        "unfreeze_backbone_at_epoch lambda_func backbone_initial_ratio_lr backbone_initial_lr should_align "
        "initial_denom_lr train_bn"
    ),
}
# These fit a loader to its machine. Where one does shape the model, the loader's own keys have it.
_OF_THE_MACHINE = ("num_workers", "persistent_workers", "pin_memory", "prefetch_factor")


def of_fit(trainer: Any) -> dict[str, Any]:
    """All but the network and the optimisers, once Lightning has set up the loaders and before it trains."""
    found = {f"Trainer.{name}": _setting(getattr(trainer, name, None)) for name in _TRAINER_SETTINGS}
    if trainer._val_check_time_interval is not None:
        found["Trainer.val_check_interval"] = f"{trainer._val_check_time_interval} seconds"
    found |= _of_hparams("hparams", trainer.lightning_module.hparams)
    if trainer.datamodule is not None:
        found |= _of_hparams("datamodule.hparams", trainer.datamodule.hparams)
    found |= identity.of_loader(trainer.train_dataloader)
    for name, loader in numbered([("validation", each) for each in loaders.for_validation(trainer)]):
        found |= {f"{name}.{key}": value for key, value in identity.of_loader(loader).items()}
    for name, config in numbered([("scheduler", each) for each in trainer.lr_scheduler_configs]):
        found |= identity.of_scheduler(name, config.scheduler)
        found |= {f"{name}.{key}": getattr(config, key) for key in ("interval", "frequency", "monitor")}
    for name, callback in named_callbacks(trainer):
        for keys in (keys.split() for kind, keys in _CALLBACK_SETTINGS.items() if is_a(callback, kind)):
            found |= {f"{name}.{key.lstrip('_')}": detailed(vars(callback).get(key)) for key in keys}
        if is_a(callback, "StochasticWeightAveraging"):  # it starts and ends by the run's length
            found["Trainer.max_epochs"] = trainer.max_epochs
    return {key: value for key, value in found.items() if value is not None}


def marks(trainer: Any) -> dict[str, Any]:
    """Some samples, and the program's own callbacks, which may shape the model or may only watch it."""
    found: dict[str, Any] = {"the training data": identity.sampled(trainer.train_dataloader)}
    for name, callback in named_callbacks(trainer):
        if not is_lightnings_own(callback):
            fields = public_fields(callback).items()
            found |= {f"{name}.{key}": repr(value) for key, value in fields if isinstance(value, int | float)}
            found[name] = True
    return found


def named_callbacks(trainer: Any) -> Iterator[tuple[str, Any]]:
    return numbered([(f"callbacks.{type(each).__name__}", each) for each in trainer.callbacks])


def numbered(items: Sequence[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Items under names of their own: `optimizer`, `optimizer_2` and so on."""
    seen: Counter[str] = Counter()
    for name, item in items:
        seen[name] += 1
        yield (name if seen[name] == 1 else f"{name}_{seen[name]}"), item


def _setting(value: Any) -> Any:
    """Lightning reads 1 as one batch and 1.0 as all of them, though the two are equal."""
    return repr(value) if value == 1 and isinstance(value, float) else getattr(value, "value", value)


def _of_hparams(prefix: str, hparams: Mapping[str, Any]) -> dict[str, Any]:
    values = without_credentials(detailed(_plain(hparams)), f"{prefix}.")
    return dict(_flat(prefix, values))


def _plain(value: Any) -> Any:
    """A value without OmegaConf's containers, whose lists are no lists."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes | range):
        return [_plain(item) for item in value]
    return value


def _flat(prefix: str, values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flat(f"{prefix}.{key}", value)
        elif key not in _OF_THE_MACHINE:
            yield f"{prefix}.{key}", value
