"""For the tests of plugins, and for ours."""

from framework.testing.storage import FaultyStorage, Operation

__all__ = ["FaultyStorage", "Operation"]
