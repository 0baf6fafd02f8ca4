"""Imports yapf with its grammar cache turned off. Import this module before MMEngine, which imports yapf.

yapf 0.43 renames its cache file into place before it has written the content. A second process that starts at that
moment fails with EOFError. After a kill or on a full disk the file stays empty, and every later import fails.
Building the grammar anew takes a few hundredths of a second.
"""

import os
from importlib import import_module

_CACHE_VARIABLE = "XDG_CACHE_HOME"


def _import_yapf() -> None:
    users_cache = os.environ.get(_CACHE_VARIABLE)
    # No folder can be made under the null device, and yapf does without a cache that it cannot write.
    os.environ[_CACHE_VARIABLE] = os.devnull
    try:
        import_module("yapf")
    finally:
        if users_cache is None:
            del os.environ[_CACHE_VARIABLE]
        else:
            os.environ[_CACHE_VARIABLE] = users_cache


_import_yapf()
