"""Tells the user's code from that of libraries, and lists the library functions that are known to be harmless.

Whatever these lists lack is named in a warning. So an omission costs a warning too many, and no wrong result.
"""

import inspect
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType, ModuleType

import numpy as np

_FOLDERS = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]

_COMPUTING = (
    "builtins.",
    "math.",
    "cmath.",
    "operator.",
    "functools.",
    "itertools.",
    "collections.",
    "copy.",
    "numpy.",
    "scipy.special.",
    "scipy.linalg.",
    "sklearn.metrics.",
)
# The parts of those libraries that read files, chance, the clock, or values that the code does not name.
_LOOKING_ELSEWHERE = frozenset(
    """
    random matlib load loadtxt genfromtxt fromfile fromregex memmap open_memmap DataSource ctypeslib datetime64 <locals>
    open input eval exec __import__ globals locals vars dir getattr hasattr attrgetter methodcaller super id hash
    """.split()  # noqa: SIM905
)
_REPORTING = ("logging.", "time.", "datetime.", "signal.", "sys.stdout.", "sys.stderr.", "os.path.")
_REPORTING_FUNCTIONS = frozenset(
    """
    builtins.print warnings.warn os.getenv os.environ.get os.getpid posix.getpid os.kill posix.kill
    """.split()  # noqa: SIM905
)
_EXITS = frozenset(("sys.exit", "os._exit", "posix._exit", "os.abort", "posix.abort"))

MEASURES = frozenset(
    """
    len int float bool str repr format round range isinstance abs min max sum mean std norm any all isnan isfinite
    item tolist copy get get_label get_weight num_row
    """.split()  # noqa: SIM905
)
"""Functions and methods, of Python, NumPy and XGBoost, that only look at what they are given."""


@dataclass(frozen=True)
class Imported:
    """A library's module, or something in it, known by its dotted name alone and not looked into."""

    name: str


@dataclass(frozen=True)
class OwnCode:
    """The user's code: all that is not installed, and the package that the function in question comes from."""

    package: str

    def __contains__(self, thing: object) -> bool:
        if isinstance(thing, FunctionType):  # its `__module__` may be copied from a function that it wraps
            package = str(thing.__globals__.get("__name__")).partition(".")[0]
            file = thing.__code__.co_filename
        else:
            package = package_of(thing)
            file = getattr(inspect.getmodule(thing), "__file__", "")
        if package == self.package and package != "builtins":
            return True
        is_installed = not file or file.startswith("<frozen") or any(map(Path(file).is_relative_to, _FOLDERS))
        return not is_installed


def package_of(thing: object) -> str:
    """The name of the top-level package that a module, function or class belongs to."""
    name = thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", None)
    return str(name or "builtins").partition(".")[0]


def dotted_name(thing: object) -> str:
    """The dotted name of a library's function or class.

    It is empty for anything else, such as a method that is bound to an object.
    """
    if isinstance(thing, Imported):
        return thing.name
    if isinstance(thing, np.ufunc):
        return f"numpy.{thing.__name__}" if thing.__name__.isidentifier() else ""  # else it wraps a Python function
    if not (inspect.isroutine(thing) or inspect.isclass(thing)):
        return ""
    if not isinstance(getattr(thing, "__self__", None), ModuleType | None):
        return ""
    return f"{str(getattr(thing, '__module__', None)).lstrip('_')}.{getattr(thing, '__qualname__', '')}"


def only_computes(name: str) -> bool:
    """Whether a function's result follows from its arguments alone."""
    return name.startswith(_COMPUTING) and _LOOKING_ELSEWHERE.isdisjoint(name.split("."))


def changes_nothing(name: str) -> bool:
    """Whether a function leaves the program's values as they are."""
    measures = only_computes(name) and name.rpartition(".")[2] in MEASURES
    return measures or exits(name) or name.startswith(_REPORTING) or name in _REPORTING_FUNCTIONS


def exits(name: str) -> bool:
    """Whether a function ends the process."""
    return name in _EXITS
