"""The format of a model, and the rule for which files belong to one.

A model is a folder. Its `schema.json` names the `trainer` that can load it, or null if none can, and says which files
are the model's:

- If it has the key `model_files`, that lists them. They may have any names, and lie in subfolders.
- Otherwise they have the usual names, `model.<extension>`.

Whatever else lies beside them is its owner's, and is never read or sent. Two kinds of model need no schema of ours:
a plain XGBoost file, and a folder that another library has saved, which is taken whole. Its published copy
gets a schema with `whole_folder`, so that it is taken whole again once someone has saved more into it.
"""

import json
import posixpath
import re
import shutil
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from io import BytesIO
from pathlib import Path
from typing import Protocol

from framework.contracts import Content, ModelFiles
from framework.contracts.model import SCHEMA_FILE
from framework.core import records
from framework.core.errors import DamageError, check_format

CARD = "README.md"
GENERATED_CARD_MARK = "<!-- Generated text begins. What you add to this card survives the next publish. -->"
"""The line by which a card is known to be ours, and so to be no file of the model's."""
FOR_OPENMMLAB = "model.pth"
"""A second copy of a network's weights, which an export may hold for OpenMMLab's tools."""
RECORD = ".model_files.json"
"""Lists a model at its destination, if no `schema.json` of ours does."""

_SHARD_INDEX = ".index.json"
_LISTING = "model_files"
_WEIGHTS = {"xgboost": "model.ubj", "mmcv": "model.safetensors", "torch": "model.safetensors", "lightgbm": "model.txt"}
_PLAIN_XGBOOST = ("model.ubj", "model.json")
_SAGEMAKER_XGBOOST = "xgboost-model"
_USUAL_NAME = re.compile(r"model\.(?!(csv|tsv|parquet|xlsx|jsonl|md|log|py|env|bak)$)\w+")
_NEVER_A_MODEL = re.compile(
    r".*\.(csv|tsv|parquet|xlsx|jsonl|log|md|rst|txt|ya?ml|toml|ini|cfg|lock|py|pyc|ipynb|sh)"
    r"|(.*/)?(Makefile|Dockerfile|LICENSE|README)",
    re.IGNORECASE | re.DOTALL,
)
_LARGEST_IN_MEMORY = 2**20

WEIGHT_FILES = frozenset({*_WEIGHTS.values(), *_PLAIN_XGBOOST, FOR_OPENMMLAB})
"""The names under which the built-in trainers load a model's weights."""


@dataclass(frozen=True)
class Header:
    """The part of `schema.json` that is the same for all trainers."""

    trainer: str | None
    listed: list[str] | None
    """The model's files apart from the schema, or None if they have the usual names."""
    has_pth: bool
    is_whole_folder: bool = False
    """Whether the list only records what a saved folder held when it was published, and nobody chose it."""

    @classmethod
    def of(cls, schema: bytes | None) -> "Header | None":
        """Read a schema. None means that the file is absent, damaged, or someone else's."""
        fields = _json_object(schema)
        if fields is None or "trainer" not in fields:
            return None
        trainer = fields["trainer"]
        listed = fields.get(_LISTING)
        if not (isinstance(listed, list) and all(isinstance(name, str) for name in listed)):
            listed = None
        if isinstance(trainer, str):
            return cls(trainer, listed, bool(fields.get("pth")))
        if trainer is None and listed is not None:
            check_format(SCHEMA_FILE, fields.get("format"), records.FORMAT)
            return cls(None, listed, has_pth=False, is_whole_folder=bool(fields.get("whole_folder")))
        return None


class Folder(Protocol):
    """A folder in which to look for a model: one in a store, or a repo on the Hub."""

    def has(self, name: str) -> bool: ...

    def read(self, name: str) -> bytes | None: ...

    def names(self) -> list[str]:
        """All files, at any depth. It is called only if need be, since some stores cannot list."""


def has_usual_name(name: str) -> bool:
    """Whether a file can be part of a model without being listed in its schema."""
    return name == SCHEMA_FILE or bool(_USUAL_NAME.fullmatch(name))


def may_hold_a_model(name: str) -> bool:
    """False for tables, text, settings and code. A saved folder may have those, but not those alone."""
    return has_usual_name(name) or not _NEVER_A_MODEL.fullmatch(name)


def declared_in(folder: Folder) -> list[str]:
    """The files of the export or the plain XGBoost model in a folder. Empty if it holds neither."""
    schema = folder.read(SCHEMA_FILE) if folder.has(SCHEMA_FILE) else None
    header = Header.of(schema)
    if header and header.is_whole_folder:
        return []
    if header and header.listed is not None:
        return list(dict.fromkeys([SCHEMA_FILE, *header.listed]))

    plain = _plain_xgboost_in(folder)
    if schema is None:
        return [plain] if plain else []
    if not header and not plain and _is_json(schema):
        return []  # the schema.json is another library's
    names = list(filter(has_usual_name, folder.names()))
    if len(names) > 1:
        return names  # if the schema is damaged, loading says so
    return [SCHEMA_FILE, plain] if plain else []


def saved_in(folder: Folder) -> tuple[list[str], list[str]]:
    """For a folder in which `declared_in` finds nothing: the files that another library saved, and the hidden ones.

    Hidden files are left out, since they belong to tools such as git, and often hold credentials.
    So are the schema and the card that an earlier publish has added.
    """
    schema = folder.read(SCHEMA_FILE)
    header = Header.of(schema)
    if (header and not header.is_whole_folder) or (schema is not None and not _is_json(schema)):
        return [], []  # it is, or may be, one of our exports that has lost files
    names = folder.names()
    hidden = [name for name in names if any(part.startswith(".") for part in name.split("/"))]
    saved = set(names) - set(hidden)
    if header:
        saved.remove(SCHEMA_FILE)
        if CARD not in (header.listed or ()) and is_generated_card(folder.read(CARD)):
            saved.remove(CARD)
    return ([] if saved == {CARD} else sorted(saved)), hidden


def is_generated_card(content: bytes | None) -> bool:
    return GENERATED_CARD_MARK.encode() in (content or b"")


def with_listing(files: ModelFiles) -> ModelFiles:
    """Another library's files, with a schema that lists them. A `schema.json` of the folder's own stays as it is."""
    if SCHEMA_FILE in files:
        return files
    return files | {SCHEMA_FILE: records.encode({"trainer": None, "whole_folder": True, _LISTING: sorted(files)})}


def as_export(given: Mapping[str, Content | Path]) -> ModelFiles:
    """What a trainer has exported, copied so that training may go on, and listed in the schema if need be."""
    return with_names_listed(copy_of(given))


def copy_of(given: Mapping[str, Content | Path]) -> ModelFiles:
    """The files as they are now, whatever later happens to their paths or to what their functions read."""
    if isinstance(given, ModelFiles):
        given = {name: given.content(name) for name in given}
    files = ModelFiles({name: _detached(content) for name, content in given.items()})
    files.verify()
    return files


def with_names_listed(files: ModelFiles) -> ModelFiles:
    """A trainer's files, with their list in the schema unless all have the usual names."""
    if all(map(has_usual_name, files)):
        return files
    if SCHEMA_FILE not in files:
        is_xgboost = len(files) == 1 or not files.keys().isdisjoint(_PLAIN_XGBOOST)
        return files if is_xgboost else files | {SCHEMA_FILE: _listing_of(files)}

    fields = _json_object(files[SCHEMA_FILE])
    if fields is None or "trainer" not in fields:
        return files  # the schema is not ours to add to, and the folder is then taken whole
    listed = sorted(files.keys() - {SCHEMA_FILE})
    if fields.get(_LISTING) == listed:
        return files
    text = json.dumps({**fields, _LISTING: listed}, indent=2, ensure_ascii=False)
    return files | {SCHEMA_FILE: f"{text}\n".encode()}


def trainer_of(files: ModelFiles) -> str | None:
    """The registered name of the trainer that loads a model. None for a folder of another library's."""
    if SCHEMA_FILE not in files:
        return "xgboost"
    schema = files[SCHEMA_FILE]
    if header := Header.of(schema):
        return header.trainer
    has_plain_model = not files.keys().isdisjoint((*_PLAIN_XGBOOST, _SAGEMAKER_XGBOOST))
    if not _is_json(schema) or (has_plain_model and len(files) == 2):
        raise DamageError(f"The model's {SCHEMA_FILE} is damaged. Export or copy the model again.")
    return None


def with_usual_names(files: ModelFiles) -> ModelFiles:
    """A plain XGBoost file gets the name under which a folder or a repo is searched for it. Others stay as they are."""
    unusual = [name for name in files if not has_usual_name(name)]
    header = Header.of(files.get(SCHEMA_FILE))
    if len(unusual) != 1 or trainer_of(files) != "xgboost" or (header and header.listed is not None):
        return files
    usual = "model.ubj" if files[unusual[0]].startswith(b"{L") else "model.json"
    return files.renamed(lambda name: usual if name in unusual else name)


def lone_xgboost_among(files: ModelFiles) -> str | None:
    """In a repo without a schema, the one `model.<extension>`, if its content is an XGBoost model."""
    candidates = list(filter(has_usual_name, files))
    if len(candidates) != 1 or candidates[0] in (SCHEMA_FILE, *WEIGHT_FILES):
        return None
    content = files.content(candidates[0])
    with content.open("rb") if isinstance(content, Path) else BytesIO(content) as file:
        start = file.read(64)
    return candidates[0] if start.startswith(b"{") and b"learner" in start else None


def exported_with(schema: bytes | None) -> set[str] | None:
    """The names of the export that has this schema. None if the schema is someone else's, or does not tell."""
    header = Header.of(schema)
    if header and header.listed is not None:
        return {SCHEMA_FILE, *header.listed}
    if header and header.trainer in _WEIGHTS:
        return {SCHEMA_FILE, _WEIGHTS[header.trainer], *([FOR_OPENMMLAB] if header.has_pth else [])}
    return None


def strays(names: Collection[str], schema: bytes | None) -> list[str]:
    """The files that are certainly no part of the model, such as `model.ipynb` beside a whole export."""
    if schema is None:
        plain = next((name for name in _PLAIN_XGBOOST if name in names), None)
        return sorted(set(names) - {plain}) if plain else []
    exported = exported_with(schema)
    if exported and exported - {FOR_OPENMMLAB, CARD} <= set(names):
        return sorted(set(names) - exported)
    return []


def shadowing(model: Collection[str], others: Collection[str], is_folder: bool = True) -> list[str]:
    """The files among `others` that we or `from_pretrained` would load in place of a model's, if beside them.

    Only a model that `is_folder` is loaded by `from_pretrained`.
    """
    folders_with_weights = {posixpath.dirname(name) for name in model if name.endswith((".safetensors", ".bin"))}
    folders_with_safetensors = {posixpath.dirname(name) for name in model if name.endswith(".safetensors")}

    def is_preferred(name: str) -> bool:
        folder, file = posixpath.split(name)
        if name == SCHEMA_FILE or (name == "model.ubj" and "model.json" in model):
            return True
        if not is_folder:
            return False
        if name + _SHARD_INDEX in model or name.removesuffix(_SHARD_INDEX) in model:
            return True  # the same weights, sharded or not
        if folder not in folders_with_weights:
            return False
        is_safetensors = file.removesuffix(_SHARD_INDEX).endswith(".safetensors")
        return file == "adapter_config.json" or (is_safetensors and folder not in folders_with_safetensors)

    return sorted(name for name in others if name not in model and is_preferred(name))


def with_record(files: ModelFiles, *, even_if_usual: bool = False) -> ModelFiles:
    """For a destination that later models will overwrite: the files, with a hidden list unless their schema tells.

    Files with the usual names need one only where neither a run's ledger nor a card records them.
    """
    is_known = RECORD in files or exported_with(files.get(SCHEMA_FILE))
    if is_known or (all(map(has_usual_name, files)) and not even_if_usual):
        return files
    return files | {RECORD: _listing_of(files)}


def written_earlier(read: Callable[[str], bytes | None]) -> set[str] | None:
    """The files of the model that was last written to a destination, by its schema or its hidden list."""
    header = Header.of(read(RECORD))
    if header and header.listed is not None:
        return {RECORD, *header.listed}
    return exported_with(read(SCHEMA_FILE))


def schema_first(files: ModelFiles) -> ModelFiles:
    """The files in the order in which to write them, so that whoever finds a model can also read it."""
    return files.only(sorted(files, key=lambda name: name not in (SCHEMA_FILE, RECORD)))


def digest(files: ModelFiles, *, with_names: bool = True) -> str:
    """One hash for a whole model. It is part of stored identities and folder names, so it must never change.

    The usual names never count, nor does that of a single file, so a renamed copy of one is the same model.
    """
    parts = sorted(bytes.fromhex(files.sha256(name)) for name in files)
    if with_names and len(files.keys() - {SCHEMA_FILE}) > 1 and not all(map(has_usual_name, files)):
        parts.append(json.dumps(files.hashes(), sort_keys=True).encode())
    return sha256(b"".join(parts)).hexdigest()


def _listing_of(files: ModelFiles) -> bytes:
    """A schema that names no trainer, and only lists the files."""
    return records.encode({"trainer": None, _LISTING: sorted(files)})


def _detached(content: Content | Path) -> Content:
    """Content that no longer depends on a file of someone else's."""
    if not isinstance(content, Path):
        return content
    if content.stat().st_size <= _LARGEST_IN_MEMORY:
        return content.read_bytes()
    return partial(shutil.copyfile, content)


def _plain_xgboost_in(folder: Folder) -> str | None:
    """The name of the XGBoost model file in a folder, if there is one."""
    for name in (*_PLAIN_XGBOOST, _SAGEMAKER_XGBOOST):
        if folder.has(name) and not (name == "model.json" and _is_other_json(folder.read(name) or b"")):
            return name
    return None


def _is_other_json(content: bytes) -> bool:
    """TensorFlow.js and Keras save a `model.json` too. A damaged one counts as XGBoost's, so that loading says so."""
    return b'"learner"' not in content and _json_object(content) is not None


def _is_json(content: bytes) -> bool:
    try:
        json.loads(content)
    except (ValueError, RecursionError):
        return False
    return True


def _json_object(content: bytes | None) -> dict[str, object] | None:
    try:
        fields = json.loads(content or b"")
    except (ValueError, RecursionError):
        return None
    return fields if isinstance(fields, dict) else None
