"""Builds the `transformers.Trainer` of `trainer=transformers` from the settings, the data and the pretrained model."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch
import transformers

from framework.contracts import Plan, Setup
from framework.core.errors import ConfigError
from framework.data.texts import TextDataset, load_texts, text_settings
from framework.models.reference import fetch
from framework.trainers.torch import ranks
from framework.trainers.torch.seeds import random_state_kept, reseed
from framework.trainers.transformers import heads, loading, metrics, pixels, pretrained, tokens
from framework.trainers.transformers.arguments import training_arguments
from framework.trainers.transformers.description import Description
from framework.trainers.transformers.image_sets import ImageDataset, load_images
from framework.trainers.transformers.pretrained import Pretrained
from framework.trainers.transformers.regression import RegressionTrainer
from framework.trainers.transformers.session import TrainerSession
from framework.trainers.transformers.settings import Settings
from framework.trainers.transformers.validation import FineTuner

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Parts:
    """What differs between learning from texts and from images."""

    model: Any
    processor: Any
    collate: Callable[[Sequence[Any]], dict[str, torch.Tensor]]
    train: Any
    valid: Any
    held_out: Callable[[], Iterator[pa.Table]] | None
    described: Description
    identity: dict[str, Any]


def prepared(settings: Settings, setup: Setup) -> tuple[TrainerSession, Plan]:
    """The session of a fine-tune, and its plan. All ranks call it together."""
    folder = _base_folder(settings, setup)
    earlier = Description.load(folder) if folder else Description()
    data = _data(settings, setup, earlier)
    args = training_arguments(settings, setup.scratch / "transformers", validates=data.valid is not None)
    if folder:
        if (folder / "adapter_config.json").exists():
            raise ConfigError("trainer.base_model is an adapter. Merge it with peft, and name it as trainer.model.")
        base = Pretrained(folder, "trainer.base_model", {}, earlier.base_model)
    else:
        base = pretrained.find(str(settings.model), settings.revision, setup, data.identity["data.train"])

    with random_state_kept():
        reseed(args.seed)  # for the new head and the adapter
        if isinstance(data, TextDataset):
            parts = _for_texts(settings, data, base, earlier)
        else:
            parts = _for_images(settings, data, base, earlier)
        _try_a_batch(parts, base)
        trainer = _trainer(parts, args, data.train.labels)
        described = replace(parts.described, base_model=base.hub_id)
        session = TrainerSession(trainer, schema=described.as_json(), merges_adapters=True)
        plan = session.plan()

    reported = ["train/loss"] if args.logging_strategy != "no" else []
    if args.eval_strategy != "no":
        reported += [f"valid/{name}" for name in ("loss", *(metrics.NAMES[data.schema.problem] if data.schema else ()))]
    facts = {"library": "transformers", "base_model": base.hub_id, "can_score": data.schema is not None}
    return session, replace(
        plan,
        name=data.name,
        metrics=reported,
        length_key="trainer.args.max_steps" if args.max_steps > 0 else "trainer.epochs",
        held_out=parts.held_out,
        identity={**plan.identity, **data.identity, **base.identity, **parts.identity, "trainer.dtype": settings.dtype},
        facts={**{name: plan.facts[name] for name in plan.facts if name != "settings"}, **data.facts, **facts},
    )


def _base_folder(settings: Settings, setup: Setup) -> Path | None:
    """The files of `trainer.base_model`. Only rank 0 is given them, and the others may be on other machines."""
    folder = ranks.from_leader(setup.base_model)
    if folder and not folder.is_dir():
        folder = setup.scratch / "base-model"
        fetch(str(settings.base_model), setup.storage, folder, "trainer.base_model")
    return folder


def _data(settings: Settings, setup: Setup, earlier: Description) -> TextDataset | ImageDataset:
    """The texts that `data.text` or the base model calls for, or else the images."""
    has_text = bool(text_settings(setup.data, None).text)
    if has_text and earlier.input == "images":
        raise ConfigError("trainer.base_model takes images, and data.text is set. Remove one of them.")
    if earlier.input == "text" and not (has_text or earlier.schema):
        raise ConfigError("trainer.base_model is a language model. Add data.text=<column>.")
    if has_text or earlier.input == "text":
        if settings.augment:
            raise ConfigError("trainer.augment is for images, and the input is text. Remove it.")
        return load_texts(setup, earlier.schema)
    if settings.max_length:
        raise ConfigError("trainer.max_length is for text, and without data.text the input is images. Add data.text.")
    return load_images(setup, earlier.schema, settings.augment)


def _for_texts(settings: Settings, data: TextDataset, base: Pretrained, earlier: Description) -> _Parts:
    schema = data.schema
    head: list[str] = []
    if schema and data.train.labels is not None:
        kind = "AutoModelForSequenceClassification"
        model, head = heads.predictor(kind, base, settings.dtype, schema, data.train.labels, bool(earlier.schema))
    else:
        model = heads.language_model(base, settings.dtype)
    tokenizer = loading.tokenizer(base.folder, base.name)
    tokens.fit_together(tokenizer, model, base.name)
    length = tokens.max_length(settings.max_length or earlier.max_length, tokenizer, model)
    if schema:
        tokens.truncate_at(tokenizer, length)
    encoder = tokens.Encoder(tokenizer, length)
    has_classes = bool(schema and schema.classes)
    train = tokens.Tokenized(data.train, encoder, has_classes)
    valid = data.valid and tokens.Tokenized(data.valid, encoder, has_classes)
    counts = f"{encoder.too_long:,} of {len(data.train) + len(data.valid or ()):,} texts have over {length} tokens"
    if schema and encoder.too_long:
        log.warning("%s, and are truncated. trainer.max_length sets that limit.", counts)
    elif encoder.too_long:
        log.info("%s, and are learnt in pieces. trainer.max_length sets that limit.", counts)
    if settings.lora is not None:
        model = heads.with_lora(model, settings.lora, "SEQ_CLS" if schema else "CAUSAL_LM", head)
    return _Parts(
        model=model,
        processor=tokenizer,
        collate=encoder if schema else encoder.with_next_tokens,
        train=train,
        valid=valid,
        held_out=data.valid.batches if data.valid and schema else None,
        described=Description("text", schema, length),
        identity={"trainer.max_length": length},
    )


def _for_images(settings: Settings, data: ImageDataset, base: Pretrained, earlier: Description) -> _Parts:
    kind = "AutoModelForImageClassification"
    model, head = heads.predictor(kind, base, settings.dtype, data.schema, data.train.labels, bool(earlier.schema))
    processor = loading.image_processor(base.folder, base.name)
    return _Parts(
        collate=pixels.Processor(processor, model.config).with_labels,
        model=model if settings.lora is None else heads.with_lora(model, settings.lora, None, head),
        processor=processor,
        train=data.train,
        valid=data.valid,
        held_out=data.held_out.__iter__ if data.valid else None,
        described=Description("images", data.schema),
        identity={"trainer.augment": sorted(set(settings.augment))},
    )


def _try_a_batch(parts: _Parts, base: Pretrained) -> None:
    """Run the network once, so that one which does not fit its tokenizer or processor is refused before training."""
    with torch.no_grad(), loading.explained(f"Cannot run {base.name} on this data"):
        outputs = parts.model.eval()(**parts.collate([parts.train[0], parts.train[len(parts.train) - 1]]))
    if isinstance(outputs, dict) and "loss" not in outputs:
        raise ConfigError(f"{base.name} computes no loss, so it can only predict. Choose a model that can be trained.")


def _trainer(parts: _Parts, args: Any, labels: Any) -> Any:
    schema = parts.described.schema
    kind = partial(RegressionTrainer, labels) if schema and not schema.classes else FineTuner
    with loading.explained("trainer.args"):
        trainer = kind(
            model=parts.model,
            args=args,
            data_collator=parts.collate,
            train_dataset=parts.train,
            eval_dataset=parts.valid,
            processing_class=parts.processor,
            compute_metrics=partial(metrics.computed, schema.problem) if schema else None,
            preprocess_logits_for_metrics=metrics.only_logits if schema else None,
        )
        # The Trainer makes these only once the run is stored, which is too late to refuse their settings.
        trainer.get_optimizer_cls_and_kwargs(args, parts.model)
        stand_in = torch.optim.SGD([torch.zeros(1)], lr=args.learning_rate)
        transformers.get_scheduler(args.lr_scheduler_type, stand_in, 1, 100, args.lr_scheduler_kwargs)
    if schema:
        # Many heads accept the size of the accumulated batch and ignore it, so their losses would add up.
        trainer.model_accepts_loss_kwargs = False
    if not hasattr(type(parts.model.config), "use_cache"):
        # The Trainer adds it to any config, and loading drops it, so a checkpoint would export another file.
        vars(parts.model.config).pop("use_cache", None)
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer
