"""Loads networks, tokenizers and image processors from a local folder, with no remote code and no pickle."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import transformers
from transformers.utils import logging as their_logging

from framework.core.errors import ConfigError, FrameworkError

_LOCAL = {"local_files_only": True, "trust_remote_code": False}
_LONGEST_REASON = 300


def network(kind: str, folder: Path, name: str, dtype: str = "float32", **changes: Any) -> tuple[Any, set[str]]:
    """A network with the head of the Auto class `kind`, and the names of the weights that the folder did not give.

    `name` is how errors name the model. `changes` are made to its config.
    """
    auto = getattr(transformers, kind)
    with explained(f"Cannot load {name}"):
        config = transformers.AutoConfig.from_pretrained(folder, **_LOCAL)
        if type(config) not in auto._model_mapping:
            raise ConfigError(
                f"{name} is a {config.model_type} model, for which Transformers has no {kind}. Check the model, "
                "data.text (without it the input is images) and data.label (without it a language model is trained)."
            )
        config.update(changes)
        config._attn_implementation = None  # a config may name a kernel on the Hub, which is remote code
        model, report = auto.from_pretrained(
            folder,
            config=config,
            dtype=dtype,
            use_safetensors=True,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            **_LOCAL,
        )
    # The path would find its way into exports and the identity.
    model.name_or_path = model.config.name_or_path = ""
    model.config._commit_hash = None
    return model, {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}


def tokenizer(folder: Path, name: str) -> Any:
    """The folder's tokenizer."""
    with explained(f"Cannot load the tokenizer of {name}"):
        loaded = transformers.AutoTokenizer.from_pretrained(folder, **_LOCAL)
    # Without its files, Transformers makes a tokenizer to which every word is unknown.
    if not set(loaded.get_vocab()) - set(loaded.all_special_tokens) - {"\u2581"}:
        raise ConfigError(f"{name} has no tokenizer. Save one there with its save_pretrained.")
    return loaded


def image_processor(folder: Path, name: str) -> Any:
    """The folder's image processor, on Pillow, so that the pixels do not depend on whether torchvision is there."""
    if not any((folder / file).exists() for file in ("preprocessor_config.json", "processor_config.json")):
        raise ConfigError(f"{name} has no image processor. Save one there, or for a model of text set data.text.")
    with explained(f"Cannot load the image processor of {name}"):
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

        return AutoImageProcessor.from_pretrained(folder, backend="pil", **_LOCAL)


@contextmanager
def explained(failure: str) -> Iterator[None]:
    """Keep Transformers' reports and progress bars back, and turn its errors into a ConfigError that begins so."""
    level, had_bars = their_logging.get_verbosity(), their_logging.is_progress_bar_enabled()
    their_logging.set_verbosity_error()
    their_logging.disable_progress_bar()
    try:
        yield
    except (FrameworkError, MemoryError):
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:_LONGEST_REASON].rstrip(".") or type(error).__name__
        if "trust_remote_code" in str(error):
            reason = "it brings its own code, which is never run. Choose a model that Transformers itself has"
        raise ConfigError(f"{failure}: {reason}.") from error
    finally:
        their_logging.set_verbosity(level)
        if had_bars:
            their_logging.enable_progress_bar()
