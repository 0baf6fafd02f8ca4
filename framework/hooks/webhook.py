import json
import time
from typing import Annotated, Any

from pydantic import Field, PositiveFloat, PositiveInt

from framework.contracts import Hook
from framework.core.annotations import OutputUrl
from framework.core.errors import StorageError
from framework.core.records import without_nan
from framework.core.secrets import redact, remember


class Webhook(Hook):
    """Posts a task's outcome as JSON, once everything is stored."""

    def __init__(
        self,
        url: Annotated[OutputUrl, Field(pattern=r"^https?://[^\s/]+\S*$")],
        headers: dict[str, str] | None = None,
        timeout_seconds: PositiveFloat = 10,
        tries: PositiveInt = 5,
    ) -> None:
        self._url, self._headers, self._timeout, self._tries = url, headers or {}, timeout_seconds, tries
        self.hide(url)

    def hide(self, url: str) -> None:
        """A webhook's path is usually its password."""
        if len(path := "/".join(url.split("/")[3:])) >= 12:
            remember(path)

    def message(self, task: str, result: Any, error: BaseException | None) -> dict[str, Any] | None:
        reason = redact(str(error)) if error else None
        return {"task": task, "status": "failed" if error else "completed", "result": result, "error": reason}

    def after_task(self, task: str, result: Any, error: BaseException | None) -> None:
        is_follower = not error and result is None
        if not is_follower and (message := self.message(task, result, error)):
            self._post(json.dumps(without_nan(message)).encode())

    def _post(self, body: bytes) -> None:
        from http.client import HTTPException
        from urllib.request import Request, urlopen

        from framework.storage.retry import within

        request = Request(self._url, body, {"Content-Type": "application/json", **self._headers})
        for number in range(1, self._tries + 1):
            try:
                within(self._timeout, lambda: urlopen(request, timeout=self._timeout).close())
                return
            except (OSError, HTTPException) as error:
                status = getattr(error, "code", 500)
                if number == self._tries or (status < 500 and status not in (408, 429)):
                    reason = str(error) or "no answer"
                    raise StorageError(
                        f"Could not report to {self._url}: {reason}. Run the same command again."
                    ) from error
            time.sleep(min(0.25 * 2**number, 8))
