"""The plugins in this repository use nothing but the public API, so they show what anyone's plugin can do."""

import ast
from importlib import import_module
from pathlib import Path

import pytest

PLUGINS = Path(__file__).parents[2] / "plugins"
PUBLIC_MODULES = ("framework", "framework.tables", "framework.testing")


def used_names(source):
    """The dotted names under `framework` that some code imports, or reaches through attributes."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) in PUBLIC_MODULES:
            yield ast.unparse(node)


def private_names(source):
    public = {f"{module}.{name}" for module in PUBLIC_MODULES for name in import_module(module).__all__}
    ours = {name for name in used_names(source) if name.partition(".")[0] == "framework"}
    return sorted(ours - public - set(PUBLIC_MODULES))


def test_every_import_is_public():
    files = list(PLUGINS.glob("*/*/**/*.py"))
    assert {"tracker.py", "trainer.py", "test_mlflow.py"} <= {file.name for file in files}
    assert {str(file): names for file in files if (names := private_names(file.read_text()))} == {}


@pytest.mark.parametrize(
    "source",
    [
        "from framework.core.scratch import temporary_folder",
        "def late():\n    import framework.core",
        "from framework import core",
        "import framework\nframework.core.scratch",
    ],
)
def test_a_private_name_is_noticed(source):
    assert private_names(source)
