"""Tells whether a run's input has changed, without parsing it."""

import json
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path

from framework.contracts import Setup
from framework.contracts.settings import DataSettings
from framework.core.digests import sha256_of_file
from framework.data.files import name_of, tagged_files


@dataclass(frozen=True)
class _File:
    """One of the input's files. `role` holds all that its place and name can mean for the rows."""

    role: tuple[str, ...]
    url: str
    tag: str
    is_local: bool


@dataclass(frozen=True)
class InputVersion:
    """The files of a run's inputs at one moment. Two are equal unless a file was written in between."""

    reading: DataSettings
    """The settings, without the files' places and credentials."""
    files: tuple[_File, ...]

    @classmethod
    def of(cls, setup: Setup) -> "InputVersion | None":
        """The version as of now, or None if a store does not tell when its files change."""
        data = setup.data
        files = []
        for key, url in (("data.train", data.train), ("data.valid", data.valid), ("data.test", data.test)):
            if not url:
                continue
            source = setup.source(url, key)
            tagged = tagged_files(source)
            if not tagged:
                return None
            files += [_File((key, name_of(source), name), file.url, tag, file.is_local) for name, file, tag in tagged]
        return cls(replace(data, train=None, valid=None, test=None, options={}), tuple(files))

    def content_hash(self) -> str:
        """A hash of the files that is the same on every machine. It reads those that are local."""
        contents = [[file.role, sha256_of_file(Path(file.url)) if file.is_local else file.tag] for file in self.files]
        return sha256(json.dumps(contents).encode()).hexdigest()
