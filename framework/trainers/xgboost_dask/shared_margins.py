"""Joins the workers' margins into one set to store, and divides it among them again."""

from collections.abc import Sequence
from typing import Any

from framework.trainers.xgboost.margins import Margins


def joined(margins: Sequence[Margins], shares: Sequence[str]) -> Margins:
    """All shares' margins. Each matrix's name gains that of its share."""
    values = {
        f"{share}/{name}": rows for share, own in zip(shares, margins, strict=True) for name, rows in own.values.items()
    }
    return Margins(margins[0].rounds, values)


def divided(margins: Margins | None, shares: Sequence[str]) -> Sequence[Margins | None]:
    """Each share's margins, or None for all unless every share has the rows that it had."""
    if not margins:
        return [None] * len(shares)
    by_share: dict[str, dict[str, Any]] = {share: {} for share in shares}
    for full_name, rows in margins.values.items():
        share, _, name = full_name.partition("/")
        if share not in by_share:
            return [None] * len(shares)
        by_share[share][name] = rows
    return [Margins(margins.rounds, by_share[share]) for share in shares]
