"""The hook that reports a task's outcome to a URL."""

import json
import logging
import re
from http import HTTPStatus
from typing import Annotated, Any

from pydantic import Field, PositiveFloat, PositiveInt

from framework.contracts import Hook
from framework.core.annotations import OutputUrl
from framework.core.errors import ConfigError, StorageError
from framework.core.records import without_nan
from framework.core.secrets import redact, remember

log = logging.getLogger(__name__)

_SHORTEST_SECRET_PATH = 12
# A server that has taken a POST may point to its answer. Some use 302 for that, which can also mean "moved".
_SEE_OTHER = (HTTPStatus.SEE_OTHER, HTTPStatus.FOUND)
_HEADER_VALUE = re.compile(r"[\t\x20-\xff]*")


class Webhook(Hook):
    """Posts a task's outcome as JSON, once everything is stored."""

    def __init__(
        self,
        url: Annotated[OutputUrl, Field(pattern=r"^https?://[^\s/]+\S*$")],
        headers: dict[str, str] | None = None,
        timeout_seconds: PositiveFloat = 10,
        tries: PositiveInt = 5,
    ) -> None:
        self._url = url
        self._headers = {"Content-Type": "application/json", **(headers or {})}
        self._timeout = timeout_seconds
        self._tries = tries
        self.hide(url)
        for name, value in self._headers.items():
            if not _HEADER_VALUE.fullmatch(value):  # the HTTP client's own error would show the value
                raise ConfigError(
                    f"The webhook's header '{name}' holds a line break or another invalid character. Remove it."
                )

    def hide(self, url: str) -> None:
        """Keep the URL's path out of all output, since a webhook's path is usually its password."""
        path = "/".join(url.split("/")[3:])
        if len(path) >= _SHORTEST_SECRET_PATH:
            remember(path)

    def message(self, task: str, result: Any, error: BaseException | None) -> dict[str, Any] | None:
        """The JSON body to post. A subclass may return None to post nothing."""
        reason = redact(str(error)) if error else None
        return {"task": task, "status": "failed" if error else "completed", "result": result, "error": reason}

    def after_task(self, task: str, result: Any, error: BaseException | None) -> None:
        is_follower = not error and result is None  # only rank 0 has a result
        if not is_follower and (message := self.message(task, result, error)):
            self._post(json.dumps(without_nan(message)).encode())

    def _post(self, body: bytes) -> None:
        """Send the body, and try again after each failure that may pass."""
        from http.client import HTTPException

        from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

        from framework.storage.retry import within

        failures = (OSError, HTTPException)
        retrying = Retrying(
            retry=retry_if_exception(lambda error: isinstance(error, failures) and _is_transient(error)),
            stop=stop_after_attempt(self._tries),
            wait=wait_exponential(multiplier=0.5, max=8),
            reraise=True,
        )
        try:
            # A socket's timeout starts anew with each byte, so `within` sets the deadline for the whole try.
            retrying(within, self._timeout, lambda: self._send(body))
        except failures as error:
            if _status_of(error) in _SEE_OTHER:
                if _status_of(error) == HTTPStatus.FOUND:
                    log.warning("The webhook answered with a redirect (302). Check that it has taken the report.")
                return
            reason = str(error) or "no answer"
            fix = "Run the same command again."
            if _status_of(error) in range(300, 400):
                fix = "Redirects are not followed. Name the URL that it redirects to, and run the command again."
            raise StorageError(redact(f"Could not report to {self._url}: {reason}. {fix}")) from error

    def _send(self, body: bytes) -> None:
        """Make one request, through the proxy that the environment names."""
        from urllib.request import HTTPRedirectHandler, Request, build_opener

        class NoRedirects(HTTPRedirectHandler):
            """urllib would follow a redirect with a GET that has our headers and no body, and report success."""

            def redirect_request(self, *_: Any) -> None:
                return None

        build_opener(NoRedirects).open(Request(self._url, body, self._headers), timeout=self._timeout).close()


def _status_of(error: BaseException) -> int | None:
    """The HTTP status behind an error, or None if the server gave no answer."""
    return getattr(error, "code", None)


def _is_transient(error: BaseException) -> bool:
    """Whether another try may succeed: there was no answer, or the server is busy or failing."""
    status = _status_of(error)
    return status is None or status in (408, 429) or status >= 500
