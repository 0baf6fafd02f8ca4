"""Tunes a process for XGBoost: how its threads wait, and when its memory is given back. No model depends on either."""

import ctypes
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

# An OpenMP thread that is done polls 300,000 times before it sleeps, which is several milliseconds. Under
# hyper-threading that takes time from the thread that shares its core, so there it gets only this many.
# With a core for each thread, sleeping sooner is a loss: a virtual machine can be slow to wake an idle core.
_POLLS = 10_000
_HYPER_THREADING = Path("/sys/devices/system/cpu/smt/active")

# glibc learns to keep freed blocks of up to 32 MiB for each thread, and a saved model passes through several threads.
_LARGEST_KEPT_BLOCK = 8 * 2**20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

# Deep trees' histograms take tens of MiB. glibc keeps no block that is larger than the first of these.
_LARGEST_KEPT_HISTOGRAM = 32 * 2**20
_KEPT_FOR_HISTOGRAMS = 256 * 2**20

_tuned_allocators: list[ctypes.CDLL] = []
"""The C library, if this process's allocator is ours to set."""


def import_xgboost() -> None:
    """Import XGBoost into a tuned process. One that has imported it already is left as it is."""
    if "xgboost" in sys.modules:
        return
    if platform.libc_ver()[0] == "glibc":
        _tuned_allocators.append(ctypes.CDLL(None))
        _keep(_LARGEST_KEPT_BLOCK, _LARGEST_KEPT_BLOCK)
    has_user_chosen = "GOMP_SPINCOUNT" in os.environ or "OMP_WAIT_POLICY" in os.environ
    if has_user_chosen or not _threads_share_cores():
        return
    os.environ["GOMP_SPINCOUNT"] = str(_POLLS)  # it is read once, when the library is loaded
    try:
        import_module("xgboost")
    finally:
        del os.environ["GOMP_SPINCOUNT"]


@contextmanager
def keeping_histograms() -> Iterator[None]:
    """Within this block, freed histograms stay with the process. It is for a booster that rebuilds them each round.

    Fetching their pages from the system again would make a round of depth 10 about 40% slower.
    """
    _keep(_LARGEST_KEPT_HISTOGRAM, _KEPT_FOR_HISTOGRAMS)
    try:
        yield
    finally:
        _keep(_LARGEST_KEPT_BLOCK, _LARGEST_KEPT_BLOCK)


def _threads_share_cores() -> bool:
    return _HYPER_THREADING.exists() and _HYPER_THREADING.read_bytes().strip() == b"1"


def _keep(largest_block: int, in_all: int) -> None:
    for library in _tuned_allocators:
        library.mallopt(_M_MMAP_THRESHOLD, largest_block)
        library.mallopt(_M_TRIM_THRESHOLD, in_all)
