"""Standard streams that never fail. A reader that has left, as `head` does, must not cost a run or its exit code."""

import errno
import io
import os
import sys
from typing import Any, TextIO

_NO_READER = (errno.EPIPE, errno.EBADF, errno.EIO, errno.EINVAL, errno.ECONNRESET)


class Outlet(io.FileIO):
    """A descriptor that leads to the null device once a write has failed, for C libraries and children as well."""

    failure: OSError | None = None
    """Why output that somebody wanted was lost, as on a full disk."""

    def write(self, content: Any, /) -> int:
        try:
            return super().write(content)
        except OSError as error:
            if error.errno not in _NO_READER:
                self.failure = error
            _lead_nowhere(self.fileno())
            return len(content)


def protect() -> Outlet:
    """Replace the standard streams of this process, and return what lies under its output."""
    for descriptor in (0, 1, 2):
        try:
            os.fstat(descriptor)
        except OSError:  # the next file that we open would take this number, and get whatever is printed
            _lead_nowhere(descriptor)
    output = Outlet(1, "w", closefd=False)
    sys.stdout = _like(sys.stdout, output)
    sys.stderr = _like(sys.stderr, Outlet(2, "w", closefd=False))
    return output


def _like(stream: TextIO | None, outlet: Outlet) -> TextIO:
    if stream and os.name == "nt" and stream.isatty():  # Windows' console is no plain file
        return stream
    is_unbuffered = getattr(stream, "write_through", False)
    return io.TextIOWrapper(
        outlet if is_unbuffered else io.BufferedWriter(outlet),
        encoding=getattr(stream, "encoding", "utf-8"),
        errors="backslashreplace",
        line_buffering=getattr(stream, "line_buffering", False),
        write_through=is_unbuffered,
    )


def _lead_nowhere(descriptor: int) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    if null == descriptor:
        os.set_inheritable(null, True)
    else:
        os.dup2(null, descriptor)
        os.close(null)
