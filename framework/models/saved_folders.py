"""Takes a folder that another library has saved as a model, unless it is plainly something else.

All of such a folder is published, so a mistaken path would give away whatever lies there.
"""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

from framework.contracts import ModelFiles
from framework.contracts.model import SCHEMA_FILE
from framework.core.errors import ConfigError
from framework.models import model_files
from framework.models.model_files import Header
from framework.models.versions import registered_model
from framework.runs import layout
from framework.storage import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredFolder:
    """A folder in a store, as `model_files` looks at it."""

    store: Store

    def has(self, name: str) -> bool:
        return self.store.size(name) is not None

    def read(self, name: str) -> bytes | None:
        return self.store.get(name)

    def names(self) -> list[str]:
        return [entry.name for entry in self.store.files()]


def whole_folder(folder: Store, root: Store, key: str) -> ModelFiles | None:
    """A saved folder's files, with a schema that lists them. None if there are none. `root` is the storage."""
    if folder.protocol.startswith("http"):
        return None
    if objection := _objection_to_location(folder, root):
        raise _no_model(folder, key, objection)
    names, hidden = model_files.saved_in(StoredFolder(folder))
    if not names:
        return None
    if any(f"/{name}".endswith(f"/{layout.claim(1)}") for name in names):
        raise _no_model(folder, key, "it holds runs. Name one of them")
    if not any(map(model_files.may_hold_a_model, names)):
        raise _no_model(
            folder, key, f"it holds only data, text and code. If those are the model, list them in a {SCHEMA_FILE}"
        )
    if folder.is_local:
        _refuse_unlisted_links(Path(folder.path), key)

    if hidden:
        shown = dict.fromkeys(re.sub(r"((?:^|/)\.[^/]*).*", r"\1", name) for name in hidden)
        log.warning("Hidden files are no part of the model, and are left out: %s.", ", ".join(shown))
    _warn_of_changes(folder, names)
    return model_files.with_listing(ModelFiles.stored(folder, dict.fromkeys(names)))


def _no_model(folder: Store, key: str, reason: str) -> ConfigError:
    return ConfigError(f"{key}: no model found at {folder.url}, since {reason}.")


def _objection_to_location(folder: Store, root: Store) -> str | None:
    """Why no saved model can lie there, with the fix."""
    if f"{root.url}/".startswith(f"{folder.url.rstrip('/')}/"):
        return "the storage lies inside it. Name a folder that holds only the model, or move storage.url out of it"
    if (root / registered_model.FOLDER).url in (folder.url, folder.parent.url, folder.parent.parent.url):
        return "it holds the registry's records. Write models:/<name>@champion"
    is_logs = folder.name == layout.LOGS and folder.parent.name == layout.OUTPUT
    run = folder.parent.parent if is_logs else folder.parent
    is_own_name = is_logs or folder.name in (layout.CHECKPOINTS, layout.ATTEMPTS, layout.OUTPUT, layout.REPLACED)
    if is_own_name and run.size(layout.IDENTITY) is not None:
        return "it holds a run's own files. Name the run, or the subfolder that a model was saved to"
    return None


def _warn_of_changes(folder: Store, names: list[str]) -> None:
    """A copy of a published model tells what it held then. Files may be gone on purpose, or from a broken copy."""
    header = Header.of(folder.get(SCHEMA_FILE))
    if header and header.listed is not None and (missing := sorted(set(header.listed) - set(names))):
        log.warning(
            "%s is a copy of a published model, and is taken as it is now, without %s.", folder.url, ", ".join(missing)
        )


def _refuse_unlisted_links(folder: Path, key: str) -> None:
    """A listing skips these links, so the model would go out without what they stand for."""
    for path in folder.rglob("*"):
        is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if path.is_symlink() and not path.is_file() and not is_hidden:
            raise ConfigError(
                f"{key}: {path} is a link to a folder or to nothing, so the model would be incomplete. "
                "Put the files themselves there, or remove the link."
            )
