"""An exported network: its weights as safetensors, and in `schema.json` what it takes to rebuild it."""

import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from mmengine.runner import Runner
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save

from framework.contracts.model import SCHEMA_FILE
from framework.core.errors import ConfigError, DamageError, check_format
from framework.core.secrets import for_export
from framework.trainers.mmcv import outputs
from framework.trainers.torch.state import copied
from framework.trainers.torch.values import plain

WEIGHTS = "model.safetensors"
FORMAT = 2
_DAMAGED_WEIGHTS = f"The model's {WEIGHTS} is missing or damaged. Export or copy it again."
_SINCE_FORMAT_2 = ("outputs", "binary_loss", "withheld")


@dataclass(frozen=True)
class Description:
    """The content of an export's `schema.json`: all that prediction needs beside the weights."""

    classes: Sequence[str]
    model: Mapping[str, Any] | None
    """None for a model that its Runner was given as an object."""
    pipeline: Sequence[Any]
    collate: Mapping[str, Any] | str | None
    scope: str | None
    imports: Sequence[str]
    pth: bool
    outputs: str | None = None
    """What the config declares the network's outputs to be."""
    binary_loss: bool = False
    """Whether training scored each label by itself."""
    withheld: Sequence[str] = ()
    """The keys that were left out as credentials, and might be settings that prediction needs."""

    def to_json(self) -> bytes:
        """The description as JSON, in the oldest format that can hold it, which more releases can read."""
        fields = {name: value for name, value in asdict(self).items() if value or name not in _SINCE_FORMAT_2}
        version = FORMAT if fields.keys() & _SINCE_FORMAT_2 else 1
        return (json.dumps({"format": version, "trainer": "mmcv", **fields}, indent=2) + "\n").encode()

    @classmethod
    def load(cls, folder: Path) -> "Description":
        try:
            fields = json.loads((folder / SCHEMA_FILE).read_bytes())
            check_format(SCHEMA_FILE, fields.pop("format"), FORMAT)
            if fields.pop("trainer") != "mmcv":
                raise ConfigError("This model does not come from trainer=mmcv. Choose one that does.")
            fields.pop("model_files", None)  # the list of an export's files says nothing about the network
            return cls(**fields)
        except FileNotFoundError:
            raise ConfigError(f"The model has no {SCHEMA_FILE}. Name a run or a folder that it exported.") from None
        except (ValueError, KeyError, TypeError) as error:
            raise DamageError(f"The model's {SCHEMA_FILE} is damaged. Export or copy the model again.") from error


def describe(runner: Runner, pipeline: Sequence[Any], pth: bool) -> Description:
    """Describe a Runner's network for export. The config's own test or validation pipeline wins over `pipeline`."""
    config = plain(runner.cfg._cfg_dict)
    loaders = [config.get("test_dataloader"), config.get("val_dataloader")]
    loader = next((each for each in loaders if isinstance(each, dict)), {})
    dataset = loader["dataset"] if isinstance(loader.get("dataset"), dict) else {}
    model = config.get("model") if isinstance(config.get("model"), dict) else None
    if model and config.get("data_preprocessor"):
        model.setdefault("data_preprocessor", config["data_preprocessor"])
    imports = (config.get("custom_imports") or {}).get("imports", [])
    parts, withheld = for_export(
        {
            "model": _without_initial_weights(model),
            "pipeline": dataset.get("pipeline") or plain(pipeline),
            "collate_fn": loader.get("collate_fn"),
        }
    )
    return Description(
        classes=list(getattr(runner.train_dataloader.dataset, "metainfo", {}).get("classes") or ()),
        model=parts["model"],
        pipeline=parts["pipeline"],
        collate=parts.get("collate_fn"),
        scope=config.get("default_scope"),
        imports=[imports] if isinstance(imports, str) else imports,
        pth=pth,
        outputs=outputs.declared(config.get(outputs.SETTING)),
        withheld=withheld,
    )


def files(weights: Mapping[str, torch.Tensor], description: Description) -> dict[str, bytes]:
    """An export's files by name."""
    tensors = {name: copied(tensor) for name, tensor in weights.items()}
    exported = {WEIGHTS: save(tensors), SCHEMA_FILE: description.to_json()}
    if description.pth:
        meta = {"dataset_meta": {"classes": list(description.classes)}}
        pth = io.BytesIO()
        torch.save({"state_dict": tensors, "meta": meta}, pth)
        exported["model.pth"] = pth.getvalue()
    return exported


def check_weights(folder: Path) -> None:
    """Raise DamageError if an export's weights are missing or cut short. Only the file's header is read."""
    try:
        with safe_open(folder / WEIGHTS, "pt"):
            pass
    except (OSError, SafetensorError) as error:
        raise DamageError(_DAMAGED_WEIGHTS) from error


def weights_for(model: torch.nn.Module, folder: Path) -> dict[str, torch.Tensor]:
    """An export's weights, checked against the model that is to take them."""
    try:
        weights = load((folder / WEIGHTS).read_bytes())
    except (OSError, SafetensorError) as error:
        raise DamageError(_DAMAGED_WEIGHTS) from error
    theirs, ours = ({name: tuple(t.shape) for name, t in each.items()} for each in (weights, model.state_dict()))
    if different := sorted(name for name in theirs.keys() | ours.keys() if theirs.get(name) != ours.get(name)):
        raise ConfigError(
            f"The stored weights do not fit this network: '{different[0]}' is {theirs.get(different[0], 'absent')} "
            f"there and {ours.get(different[0], 'absent')} here. Use the model settings that they were trained with."
        )
    return weights


def _without_initial_weights(settings: Any) -> Any:
    """A model's settings without its pretrained weights, which are paths on the training machine.

    The export replaces them.
    """
    if isinstance(settings, dict):
        return {k: _without_initial_weights(v) for k, v in settings.items() if k not in ("init_cfg", "pretrained")}
    return [_without_initial_weights(item) for item in settings] if isinstance(settings, list) else settings
