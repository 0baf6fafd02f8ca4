"""Receives webhooks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from devtools.loopback import Call, Reply, serving


@dataclass
class Listener:
    url: str = ""
    status_for: Callable[[Call], int] = lambda call: 200
    calls: int = 0
    messages: list[Any] = field(default_factory=list)
    """Those that were accepted."""

    def answer(self, call: Call) -> Reply:
        self.calls += 1
        if (status := self.status_for(call)) == 200:
            self.messages.append(call.json)
        return Reply(status)


@contextmanager
def listening() -> Iterator[Listener]:
    listener = Listener()
    with serving(listener.answer) as listener.url:
        yield listener
