"""Turns the errors of Hydra, OmegaConf and YAML into ConfigErrors."""

from collections.abc import Iterator
from contextlib import contextmanager

import yaml
from hydra.errors import HydraException
from omegaconf.errors import GrammarParseError, OmegaConfBaseException, ValidationError

from framework.config import resolvers
from framework.core.errors import ConfigError


@contextmanager
def explained() -> Iterator[None]:
    """Within this block, such an error becomes one that names the cause and the fix, and quotes no secret."""
    try:
        yield
    except yaml.MarkedYAMLError as error:
        # The message itself would quote the line, which may hold a secret.
        mark = error.problem_mark
        location = f"{mark.name}, line {mark.line + 1}" if mark else "A YAML file"
        raise ConfigError(f"{location}: {error.problem}. Correct the YAML there.") from error
    except OmegaConfBaseException as error:
        if refusal := resolvers.refusal_behind(error):
            raise refusal from None
        reason = str(error).partition("\n")[0]
        if isinstance(error, GrammarParseError):  # its message quotes the value, which may be a secret
            raise ConfigError(f"{error.full_key}: a '${{' in it is never closed. Write it as '\\${{'.") from None
        fix = "Correct it." if isinstance(error, ValidationError) else "Give it a value."
        raise ConfigError(f"{error.full_key or 'The settings'}: {reason}. {fix}") from error
    except RecursionError:
        raise ConfigError(
            "The settings are nested too deeply, or their files include each other. Flatten them."
        ) from None
    except (HydraException, yaml.YAMLError, ValueError) as error:
        if refusal := resolvers.refusal_behind(error):
            raise refusal from None
        reason = str(error).partition("Config search path")[0].strip()
        raise ConfigError(f"The settings cannot be composed: {reason}") from error
