"""How a PyTorch export is used with its own library. That is read off its files, so it also holds for a copy."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

from framework.contracts import ModelFiles
from framework.contracts.model import SCHEMA_FILE
from framework.models.model_files import Header
from framework.models.reference import HUB_SCHEME

_WEIGHTS = "model.safetensors"
_TEXT = "An example"
_MOST_DENOISING_STEPS = 50
_HEAD = re.compile(r"base_model\.model\.(classifier|score)(\.out_proj|\.\d+)?\.weight")

_TASKS = {
    "ForSequenceClassification": "text-classification",
    "ForTokenClassification": "token-classification",
    "ForImageClassification": "image-classification",
    "ForCausalLM": "text-generation",
    "LMHeadModel": "text-generation",
}
"""The Hub's name for what a model does, by the end of its class's name."""
_ADAPTED_CLASSES = {
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "FEATURE_EXTRACTION": "AutoModel",
}
"""The class that loads an adapter's base, by peft's name for the task."""


@dataclass(frozen=True)
class Usage:
    """What a card says of an export, in the Hub's vocabulary."""

    library: str
    example: str
    """Python code that loads the model."""
    task: str | None = None
    base_model: str | None = None


def usage_of(files: ModelFiles, reference: str, base_model: str | None) -> Usage | None:
    """The usage of the export that is published as `reference`. None for a model of any other kind."""
    header = Header.of(files.get(SCHEMA_FILE))
    trainer = header.trainer if header else None
    source = _Source.of(reference)
    if trainer == "diffusers":
        return _of_pipeline(files, source)
    if trainer not in ("transformers", "torch"):
        return None
    base_model = base_model or _fields(files, SCHEMA_FILE).get("base_model")
    if "adapter_config.json" in files:
        return _of_adapter(files, source, base_model)
    if _fields(files, "config.json").get("architectures"):
        return _of_pretrained(files, source, base_model)
    return _of_weights(source) if _WEIGHTS in files else None


@dataclass(frozen=True)
class _Source:
    """Where an example finds the files: in a repo on the Hub, or else in a folder."""

    repo: str | None = None
    revision: str | None = None

    @classmethod
    def of(cls, reference: str) -> "_Source":
        repo, _, revision = reference.removeprefix(HUB_SCHEME).partition("@")
        return cls(repo, revision or None) if reference.startswith(HUB_SCHEME) else cls()

    @property
    def line(self) -> str:
        return f"source = {self.repo!r}" if self.repo else "source = 'model'  # the folder with this model's files"

    @property
    def arguments(self) -> str:
        return f"source, revision={self.revision!r}" if self.revision else "source"


def _of_pipeline(files: ModelFiles, source: _Source) -> Usage:
    trained = _fields(files, "scheduler/scheduler_config.json").get("num_train_timesteps", _MOST_DENOISING_STEPS)
    example = _code(
        ["from diffusers import DDPMPipeline"],
        source.line,
        f"pipeline = DDPMPipeline.from_pretrained({source.arguments})",
        f"pipeline(num_inference_steps={min(trained, _MOST_DENOISING_STEPS)}).images[0].save('sample.png')",
    )
    return Usage("diffusers", example, "unconditional-image-generation")


def _of_pretrained(files: ModelFiles, source: _Source, base_model: str | None) -> Usage:
    config = _fields(files, "config.json")
    name = _class_name(config["architectures"][0])
    task = _task_of(name)
    takes_images = task == "image-classification"
    if not task or ("preprocessor_config.json" if takes_images else "tokenizer_config.json") not in files:
        load = f"model = {name}.from_pretrained({source.arguments})"
        return Usage("transformers", _code([_import_of(name)], source.line, load), task, base_model)

    call = ["'image.png'" if takes_images else repr(_TEXT)]
    if task == "text-classification":
        call.append("truncation=True")
    if task == "text-generation":
        call.append("max_new_tokens=20")
    if config.get("problem_type") == "regression":
        call.append("function_to_apply='none'")
    example = _code(
        ["from transformers import pipeline"],
        source.line,
        f"model = pipeline({task!r}, {source.arguments})",
        f"print(model({', '.join(call)}))",
    )
    return Usage("transformers", example, task, base_model)


def _of_adapter(files: ModelFiles, source: _Source, base_model: str | None) -> Usage:
    config = _fields(files, "adapter_config.json")
    recorded = (config.get("auto_mapping") or {}).get("base_model_class")
    name = _ADAPTED_CLASSES.get(str(config.get("task_type"))) or _class_name(recorded)
    task = _task_of(name)
    options = ["base"]
    if config.get("revision"):
        options.append(f"revision={config['revision']!r}")
    # The adapter brings the head's weights, and nothing that says how wide the head is.
    if widths := [shape[0] for key, shape in _shapes(files, "adapter_model.safetensors").items() if _HEAD.match(key)]:
        options.append(f"num_labels={widths[-1]}, ignore_mismatched_sizes=True")
    imports = [f"from peft import {'' if base_model else 'PeftConfig, '}PeftModel", _import_of(name)]
    # A base that is not known to be on the Hub may be a path, and a card shows none.
    base = repr(base_model) if base_model else f"PeftConfig.from_pretrained({source.arguments}).base_model_name_or_path"
    lines = [
        source.line,
        f"base = {base}",
        f"model = {name}.from_pretrained({', '.join(options)})",
        f"model = PeftModel.from_pretrained(model, {source.arguments})",
    ]
    if "tokenizer_config.json" in files and task not in (None, "image-classification"):
        imports.append("from transformers import AutoTokenizer")
        generated = "tokenizer.batch_decode(model.generate(**inputs, max_new_tokens=20))"
        lines += [
            f"tokenizer = AutoTokenizer.from_pretrained({source.arguments})",
            f"inputs = tokenizer({_TEXT!r}, return_tensors='pt')",
            f"print({generated if task == 'text-generation' else 'model(**inputs).logits'})",
        ]
    return Usage("peft", _code(imports, *lines), task, base_model)


def _of_weights(source: _Source) -> Usage:
    imports = ["from safetensors.torch import load_file"]
    path = f"f'{{source}}/{_WEIGHTS}'"
    if source.repo:
        imports.insert(0, "from huggingface_hub import hf_hub_download")
        path = f"hf_hub_download({source.arguments}, filename={_WEIGHTS!r})"
    load = "model.load_state_dict(weights)  # your network, built as it was for training"
    return Usage("pytorch", _code(imports, source.line, f"weights = load_file({path})", load))


def _task_of(class_name: str) -> str | None:
    return next((task for ending, task in _TASKS.items() if class_name.endswith(ending)), None)


def _class_name(found: object) -> str:
    """A name from a file, which goes into code and so must be nothing but a name."""
    return found if isinstance(found, str) and found.isidentifier() else "AutoModel"


def _import_of(class_name: str) -> str:
    remark = "" if class_name.startswith("Auto") else "  # or from the program that defines it"
    return f"from transformers import {class_name}{remark}"


def _code(imports: list[str], *lines: str) -> str:
    return "\n".join([*imports, "", *lines])


def _fields(files: ModelFiles, name: str) -> Mapping[str, Any]:
    return dict(json.loads(files[name])) if name in files else {}


def _shapes(files: ModelFiles, name: str) -> dict[str, list[int]]:
    """The shapes of the tensors in a safetensors file, from its header, so that publishing needs no PyTorch."""
    if name not in files:
        return {}
    content = files.content(name)
    with content.open("rb") if isinstance(content, Path) else BytesIO(content) as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    return {key: entry["shape"] for key, entry in sorted(header.items()) if key != "__metadata__"}
