"""Tunes a process for XGBoost: how its threads wait, and when its memory is given back. No model depends on either."""

import ctypes
import os
import platform
import sys
from importlib import import_module

# An OpenMP thread that is done polls 300,000 times before it sleeps, which is several milliseconds. That takes time
# from the thread that shares its core, and from the uploads. This many polls still bridge the gaps within a round.
_POLLS = 10_000

# glibc learns to keep freed blocks of up to 32 MiB for each thread, and a saved model passes through several threads.
_LARGEST_KEPT_BLOCK = 8 * 2**20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def import_xgboost() -> None:
    """Import XGBoost into a tuned process. One that has imported it already is left as it is."""
    if "xgboost" in sys.modules:
        return
    if platform.libc_ver()[0] == "glibc":
        for setting in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(setting, _LARGEST_KEPT_BLOCK)
    if "GOMP_SPINCOUNT" in os.environ or "OMP_WAIT_POLICY" in os.environ:  # the user's own choice
        return
    os.environ["GOMP_SPINCOUNT"] = str(_POLLS)  # it is read once, when the library is loaded
    try:
        import_module("xgboost")
    finally:
        del os.environ["GOMP_SPINCOUNT"]
