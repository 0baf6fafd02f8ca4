"""`python -m framework`. Signals are handled before anything slow is imported."""

import gc

from framework.core import signals


def start() -> None:
    """Run the command. It is also the `framework` script."""
    signals.exit_on_signal()
    # Start-up makes many objects that live until exit. Collecting less often, and not at the end, saves about 0.3 s.
    gc.set_threshold(50_000)
    from framework.cli.process import run

    run()


if __name__ == "__main__":
    start()
