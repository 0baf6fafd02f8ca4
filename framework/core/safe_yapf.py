"""Imports yapf whatever state its grammar cache is in. Import this module before MMEngine, which imports yapf.

yapf 0.43 renames its cache file into place before it has written the content. A second process that starts at that
moment fails with EOFError. After a kill or on a full disk the file stays empty, and every later import fails.

The cache is not simply turned off, since a spawned data loader worker may import MMEngine without this module. Such
workers are safe if they find the cache filled.
"""

import os
import shutil
from importlib import import_module
from pickle import UnpicklingError

from platformdirs import user_cache_dir

_CACHE_VARIABLE = "XDG_CACHE_HOME"


def _import_without_cache() -> None:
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


try:
    import_module("yapf")
except (EOFError, UnpicklingError, OSError):
    shutil.rmtree(user_cache_dir("YAPF", "Google"), ignore_errors=True)  # the next import fills it anew
    _import_without_cache()
