"""Hydra and OmegaConf keep their settings in globals, which a program that calls us may be using too."""

from collections.abc import Iterator
from contextlib import contextmanager

from hydra._internal.sources_registry import SourcesRegistry
from hydra.version import VersionBase
from omegaconf.basecontainer import BaseContainer

from framework.config.files import AnyEncodingSource
from framework.config.primary import PrimarySource


@contextmanager
def globals_restored() -> Iterator[None]:
    """Afterwards the version base, the resolvers and the config sources are the program's own again."""
    version = VersionBase.instance()
    sources = SourcesRegistry.instance().types
    base = version.version_base
    resolvers = dict(BaseContainer._resolvers)
    theirs = dict(sources)
    schemes = [AnyEncodingSource.scheme(), PrimarySource.scheme()]
    for scheme in schemes:
        sources.pop(scheme, None)
    try:
        yield
    finally:
        version.version_base = base
        BaseContainer._resolvers.clear()
        BaseContainer._resolvers.update(resolvers)
        for scheme in schemes:
            sources.pop(scheme, None)
        sources.update(theirs)
