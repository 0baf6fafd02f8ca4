"""The Hugging Face Hub's client, with deadlines, bounded retries and plain errors."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from huggingface_hub import HfApi, ModelInfo, errors, get_token
from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

from framework.core.errors import ConfigError, StorageError
from framework.core.scratch import temporary_folder
from framework.core.secrets import remember
from framework.models.model_files import SCHEMA, strays
from framework.models.versions.registered_model import is_model_file
from framework.storage.retry import Retry, TransientError, within

T = TypeVar("T")
_PASSING = (408, 412, 429)  # 412: someone else has just committed


class Hub:
    def __init__(self, token: str | None, retry_seconds: float) -> None:
        self.token = token or get_token()
        remember(self.token)
        self.api, self._seconds = HfApi(token=self.token), retry_seconds
        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)

    def call(self, what: str, request: Callable[[], T], size: int = 0) -> T:
        """`request` may be repeated, so it must be safe to."""

        def quietly() -> T:
            with disable_progress_bars():
                return request()

        def once(timeout: float) -> T:
            try:
                return within(timeout, quietly)
            except errors.HFValidationError as error:
                raise ConfigError(f"Could not {what}: {error}") from error
            except (ConfigError, StorageError):
                raise
            except Exception as error:
                raise _explained(what, error) from error

        return Retry(self._seconds)(what, once, size)

    def info(self, repo: str, revision: str | None = None) -> ModelInfo | None:
        try:
            return self.api.model_info(repo, revision=revision)
        except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
            return None

    def read(self, repo: str, commit: str | None, name: str) -> bytes:
        with temporary_folder() as folder:
            return Path(str(self.api.hf_hub_download(repo, name, revision=commit, cache_dir=folder))).read_bytes()

    def model_files(self, reference: str, key: str) -> dict[str, bytes]:
        """The model's files in `<repo>` or `<repo>@<revision>`, all from one commit."""
        repo, _, revision = reference.strip("/").partition("@")
        if not (info := self.call(f"read hf://{repo}", lambda: self.info(repo, revision or None))):
            raise ConfigError(f"{key}: the Hub has no {reference}. Check the name, and set HF_TOKEN if it is private.")
        names = [file.rfilename for file in info.siblings or () if is_model_file(file.rfilename)]
        if not names:
            raise ConfigError(f"{key}: hf://{reference} holds no model yet. Publish one first.")

        def read_model() -> dict[str, bytes]:
            files = {SCHEMA: self.read(repo, info.sha, SCHEMA)} if SCHEMA in names else {}
            others = {*files, *strays(names, files.get(SCHEMA))}
            return files | {name: self.read(repo, info.sha, name) for name in names if name not in others}

        return self.call(f"read hf://{repo}", read_model, 2**27)


def _explained(what: str, error: Exception) -> Exception:
    cause: BaseException | None = error
    while cause and not isinstance(cause, errors.HfHubHTTPError):
        # Releases of the client differ in their HTTP library, so its errors are known by name.
        if isinstance(cause, TimeoutError | ConnectionError) or "TransportError" in str(type(cause).__mro__):
            return TransientError(str(cause) or "no answer")
        cause = cause.__cause__
    if not isinstance(cause, errors.HfHubHTTPError):
        return StorageError(f"Could not {what}: {type(error).__name__}: {str(error)[:300]}")
    status, wait = cause.response.status_code, cause.response.headers.get("Retry-After", "")
    reason = f"{cause.server_message or 'the Hub refused'} ({status})"
    if status in _PASSING or status >= 500:
        return TransientError(reason, float(wait) if wait.isdigit() else 0)
    fix = "Check HF_TOKEN or publishing.token, and that it may write there." if status in (401, 403) else ""
    return StorageError(f"Could not {what}: {reason}. {fix}".strip())
