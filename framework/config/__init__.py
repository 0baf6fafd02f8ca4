"""Turns YAML files and overrides into a checked `Job`.

`composer.py` puts a command line into Hydra's grammar, `loader.py` composes it, and `job.py` builds the components.
"""

from framework.config.composer import Composer
from framework.config.resolving import masked

__all__ = ["Composer", "masked"]
