import gc
import os
import sys

if __name__ == "__main__":
    # Start-up makes many objects that live until exit. Collecting less often, and not at the end, saves about 0.3 s.
    gc.set_threshold(50_000)
    from framework.cli import main

    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    code = main()
    if code == 130:  # a second Ctrl-C must not wait for the threads that are still trying a dead store
        sys.stdout.flush()
        os._exit(code)
    gc.freeze()
    sys.exit(code)
