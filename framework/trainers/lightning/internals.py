"""Reaches into Lightning, which comes as two packages with the same code and separate classes."""

from importlib import import_module
from typing import Any

PACKAGES = ("lightning.pytorch", "pytorch_lightning")


def package_of(value: object, class_name: str) -> str | None:
    """The package whose class of this name a value is an instance of."""
    for kind in type(value).__mro__:
        for package in PACKAGES:
            if kind.__name__ == class_name and kind.__module__.startswith(f"{package}."):
                return package
    return None


def is_a(value: object, *class_names: str) -> bool:
    """Whether a value is an instance of one of these classes of Lightning."""
    return any(package_of(value, name) for name in class_names)


def is_lightnings_own(value: object) -> bool:
    return type(value).__module__.startswith(PACKAGES)


def is_overridden(value: object, method: str) -> bool:
    """Whether the program has given an object its own version of one of Lightning's methods."""
    return not str(getattr(getattr(value, method), "__module__", "")).startswith(PACKAGES)


def part(trainer: Any, name: str) -> Any:
    """A module of the package that a trainer comes from, such as `trainer.call`."""
    return import_module(f"{package_of(trainer, 'Trainer')}.{name}")


def version_of(trainer: Any) -> str:
    return str(import_module(str(package_of(trainer, "Trainer"))).__version__)
