"""How a model of tables describes itself, so that it can be exported to run without this package."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from framework.core.errors import ConfigError


class CannotExportError(ConfigError):
    """The model is whole, but the wanted form cannot express it."""


@dataclass(frozen=True)
class Split:
    """A tree's question about one feature. `yes` and `no` are the positions of the next nodes in the tree."""

    feature: int
    test: float | Sequence[int]
    """The answer is yes for a value below this float32 number, or for a category with one of these codes."""
    yes: int
    no: int
    missing_is_yes: bool


@dataclass(frozen=True)
class Leaf:
    """The end of a path through a tree."""

    values: Mapping[int, float]
    """What it adds to the margins, by their position."""


Tree = Sequence[Split | Leaf]
"""A tree's nodes, with the root first."""

Link = Literal["identity", "sigmoid", "softmax", "exp", "softplus", "step", "signed_square", "sorted"]
"""The function that turns a row's margins into its scores."""


@dataclass(frozen=True)
class Forest:
    """Trees whose leaves add up to margins: one for each class of a multiclass model, or else for each output."""

    trees: Sequence[Tree]
    base: Sequence[float]
    """The margins before the first tree."""
    link: Link
    precision: Literal["float32", "float64"]
    """The type in which the library adds up the leaves, and returns its scores."""


@dataclass(frozen=True)
class Engine:
    """What scores a model's features where only the model's own library is installed."""

    requirement: str
    """The library, as a line of `requirements.txt`."""
    file: str
    """The name of the model's file that the library loads."""
    scorer: Path
    """A Python file that imports only the library and NumPy.

    Its `load(content)` takes that file's bytes, and returns a function from a float32 matrix to scores. For two
    classes these are the probabilities of the second.
    """
