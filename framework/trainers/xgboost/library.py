"""Imports XGBoost, and puts its messages into plain words."""

import re
import sys

# XGBoost spends a second importing scikit-learn for estimator classes that our own command never uses.
# A program that imports us keeps them, and so does a plugin that imports XGBoost or scikit-learn itself.
_main_spec = getattr(sys.modules.get("__main__"), "__spec__", None)  # a debugger removes it
_is_our_command = getattr(_main_spec, "name", None) == "framework.__main__"
_hides_sklearn = _is_our_command and "sklearn" not in sys.modules
if _hides_sklearn:
    sys.modules["sklearn"] = None  # type: ignore[assignment]
try:
    import xgboost
finally:
    if _hides_sklearn:
        del sys.modules["sklearn"]

__all__ = ["VERSION", "plain_message", "xgboost"]

VERSION = tuple(int(part) for part in xgboost.__version__.split(".")[:2])


def plain_message(error: object) -> str:
    """An XGBoost error or warning without its clock, source file and stack trace."""
    text = str(error).partition("Stack trace:")[0].replace("\nObjective candidate:", ",")
    text = re.sub(r"\[[\d:]+\] (WARNING: )?\S+:\d+: ", "", text)
    return " ".join(text.split())[:600].rstrip(".")
