"""The XGBoost library, with its version and a way to put its messages into plain words."""

import re

import xgboost

__all__ = ["VERSION", "plain_message", "xgboost"]

VERSION = tuple(int(part) for part in xgboost.__version__.split(".")[:2])


def plain_message(error: object) -> str:
    """An XGBoost error or warning without its clock, source file and stack trace."""
    text = str(error).partition("Stack trace:")[0].replace("\nObjective candidate:", ",")
    text = re.sub(r"\[[\d:]+\] (WARNING: )?\S+:\d+: ", "", text)
    return " ".join(text.split())[:600].rstrip(".")
