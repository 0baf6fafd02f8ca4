"""A model as a folder that `mlflow.pyfunc.load_model` loads. It holds the model's files and the code that runs them."""

import json
import math
import platform
import re
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any

import yaml

from framework.contracts import Model, ModelFiles
from framework.contracts.model import SCHEMA_FILE
from framework.core import errors, records
from framework.data import categories, dates, numbers
from framework.data.model import TableModel
from framework.data.portable import Engine
from framework.data.schema import Schema
from framework.models.exporting import rules

FILE = "MLmodel"
"""The file by which MLflow knows a model."""

_CODE = "code"
_SHARED_MODULES = (categories, dates, errors)
"""The modules of ours that go into the folder as they are. They need only what pandas brings along."""
_REQUIREMENTS = ("mlflow-skinny>=3", "numpy>=1.26", "pandas>=2", "python-dateutil>=2.8")


def as_mlflow(model: Model, files: Mapping[str, bytes]) -> dict[str, bytes]:
    """The files of an MLflow model by name, for a model that was loaded from `files`.

    It predicts from the raw columns, where this package is not installed. Raises CannotExportError for a model that
    has no such form.
    """
    from mlflow.models import Model as MLflowModel

    model = rules.exportable(model)
    engine = model.engine()
    own = ModelFiles.of(files).only(name for name in (SCHEMA_FILE, engine.file) if name in files)
    modules = _modules(engine)
    # Python imports a name once, so models with different code need different names to share a process.
    package = "table_model_" + sha256(json.dumps(modules, sort_keys=True).encode()).hexdigest()[:12]
    requirements = [*_REQUIREMENTS, engine.requirement]
    python = platform.python_version()
    described = MLflowModel().add_flavor(
        "python_function",
        loader_module=f"{package}.pyfunc",
        code=_CODE,
        env={"conda": "conda.yaml", "virtualenv": "python_env.yaml"},
        python_version=python,
    )
    conda = {"channels": ["conda-forge"], "dependencies": [f"python={python}", "pip", {"pip": requirements}]}
    virtualenv = {"python": python, "build_dependencies": ["pip"], "dependencies": ["-r requirements.txt"]}
    texts = {
        **{f"{_CODE}/{package}/{name}.py": source for name, source in modules.items()},
        "requirements.txt": "".join(f"{line}\n" for line in requirements),
        "conda.yaml": yaml.safe_dump({"name": "mlflow-env", **conda}),
        "python_env.yaml": yaml.safe_dump(virtualenv),
        FILE: described.to_yaml(),
    }
    recipe = records.encode({"file": engine.file, "sha256": own.sha256(engine.file), **_recipe(model)})
    return {**own, "recipe.json": recipe, **{name: text.encode() for name, text in texts.items()}}


def _modules(engine: Engine) -> dict[str, str]:
    """The source of each module of the folder's package, with our imports pointing into that package."""
    own = sorted(Path(__file__).with_name("standalone").glob("*.py"))
    shared = [Path(str(module.__file__)) for module in _SHARED_MODULES]
    paths = {path.stem: path for path in (*own, *shared)} | {"scorer": engine.scorer}

    def relative(found: re.Match[str]) -> str:
        return f"from .{found[1] if found[1] in paths else ''} import"

    ours = re.compile(r"^from framework[\w.]*\.(\w+) import", re.MULTILINE)
    return {name: ours.sub(relative, path.read_text(encoding="utf-8")) for name, path in paths.items()}


def _recipe(model: TableModel) -> dict[str, Any]:
    """All that the folder's code needs to know about the columns and the classes."""
    schema = model.schema
    conventions = schema.conventions
    return {
        "classes": list(model.classes),
        "is_binary": model.problem == "binary",
        "threshold": model.threshold,
        "id": model.id,
        "width": schema.width,
        "not_features": [schema.label, schema.weight, schema.group],
        "spelling": {
            "usual_missing": numbers.MISSING_WORDS,
            "declared_missing": conventions.missing,
            "missing_numbers": rules.missing_numbers(schema),
            "matches_by_value": conventions.matches_by_value,
            "truths": numbers.TRUTHS,
            "decimal_marks": conventions.decimal or "." + (conventions.found_decimal or ""),
        },
        "columns": {name: _column(schema, name) for name in schema.columns},
    }


def _column(schema: Schema, name: str) -> dict[str, Any]:
    kind = schema.kind_of(name)
    if kind == "text":
        known = schema.categories[name]
        dropped = [code for code, found in enumerate(rules.codes(schema, name, known)) if math.isnan(found)]
        return {"kind": kind, "categories": known, "missing_codes": dropped}
    if kind == "number":
        return {"kind": kind}
    own_zone = rules.style_of(schema, name).zone
    assumed_zone = schema.conventions.timezone or own_zone
    zoned, unzoned = rules.missing_dates(schema, name) if schema.conventions.matches_by_value else ([], [])
    return {
        "kind": kind,
        "day_first": rules.day_first(schema, name),
        "zone": own_zone and rules.zone_table(own_zone),
        "assumed_zone": assumed_zone and rules.zone_table(assumed_zone),
        "missing_moments": zoned,
        "missing_clocks": unzoned,
    }
