"""The parameters that depend on the data's columns, or on the base model."""

import re
from collections.abc import Mapping
from typing import Any

from framework import ConfigError
from framework.tables import Schema

_MONOTONE = ("monotone_constraints", "mc", "monotone_constraint", "monotonic_cst")
_INTERACTION = "interaction_constraints"
_ONE_FOR_EACH = (
    *_MONOTONE,
    "feature_contri",
    "feature_contrib",
    "fc",
    "fp",
    "feature_penalty",
    "max_bin_by_feature",
    "cegb_penalty_feature_lazy",
    "cegb_penalty_feature_coupled",
)
_SCALES = {
    **dict.fromkeys(("poisson", "gamma", "tweedie"), "the logarithm of the mean"),
    **dict.fromkeys(("cross_entropy", "xentropy"), "log-odds"),
    **dict.fromkeys(("cross_entropy_lambda", "xentlambda"), "an intensity"),
}


def for_features(params: Mapping[str, Any], schema: Schema) -> dict[str, Any]:
    """The parameters, with those that count columns now counting features. A date column is five of them."""
    positions: dict[str, list[int]] = {}
    for position, (_, column) in enumerate(schema.features):
        positions.setdefault(column, []).append(position)
    by_column = list(positions.values())
    ready = dict(params)
    if not schema.dates:
        return ready
    for name in params.keys() & _ONE_FOR_EACH:
        values = params[name].split(",") if isinstance(params[name], str) else params[name]
        if isinstance(values, list) and len(values) == len(by_column):
            pairs = zip(values, by_column, strict=True)
            # Of a date's features, only the first rises with it.
            ready[name] = [
                0 if part and name in _MONOTONE else value for value, own in pairs for part in range(len(own))
            ]
    groups = params.get(_INTERACTION)
    if isinstance(groups, str):  # LightGBM's own spelling, "[0],[1,2]"
        groups = [list(map(int, re.findall(r"\d+", group))) for group in re.findall(r"\[([^\[\]]*)\]", groups)]
    if isinstance(groups, list) and all(number in range(len(by_column)) for group in groups for number in group):
        ready[_INTERACTION] = [[position for number in group for position in by_column[number]] for group in groups]
    return ready


def constraints_among(params: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters that a run passes on to one that continues from its model."""
    return {name: value for name, value in params.items() if name in (*_MONOTONE, _INTERACTION) and value}


def follow_base_objective(params: dict[str, Any], described: str) -> None:
    """Keep the scale that a base model's trees add up to. `described` is its objective, followed by options."""
    base, *options = described.split()
    sigmoid = next((float(option.partition(":")[2]) for option in options if option.startswith("sigmoid:")), 1)
    _keep(params, "sigmoid", sigmoid, usual=1)
    _keep(params, "reg_sqrt", "sqrt" in options, usual=False)
    if base in _SCALES:
        params.setdefault("objective", base)
    objective = params.get("objective", base)
    ours, theirs = (_SCALES.get(name, "plain scores") for name in (objective, base))
    if ours != theirs:
        raise ConfigError(
            f"trainer.params.objective is {objective}, whose trees add up to {ours}, but the base model's ({base}) add "
            f"up to {theirs}. Remove the objective, or train without trainer.base_model."
        )


def _keep(params: dict[str, Any], name: str, value: float, usual: float) -> None:
    """Keep an option of the base model's objective that scales its scores."""
    if value != usual:
        params.setdefault(name, value)
    if params.get(name, value) != value:
        raise ConfigError(
            f"trainer.params.{name} is {params[name]}, but the base model's is {value}, which is another scale. "
            "Remove it, or train without trainer.base_model."
        )
