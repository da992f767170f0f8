"""Standard output and error that may be closed, or piped to a reader that leaves early, as `head` does."""

import errno
import io
import os
import sys
import threading
from typing import Any

# A pipe without a reader gives EPIPE, or EINVAL on Windows. A terminal that has been closed gives EIO.
_READER_IS_GONE = (errno.EPIPE, errno.ECONNRESET, errno.EINVAL, errno.EBADF, errno.EIO)

stdout_is_closed = threading.Event()
"""For a command that does nothing but print, and should then end."""


def tolerate_closed_streams() -> None:
    """From now on, what cannot be read by anyone is discarded. It is for processes that greenroom owns."""
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:  # or a file would take a closed stream's number
        os.set_inheritable(spare, True)
    os.close(spare)
    if sys.stdout is None:
        stdout_is_closed.set()
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        old = getattr(sys, name)
        if old is not None and (old is not getattr(sys, f"__{name}__") or old.isatty()):
            continue
        raw = _Tolerant(descriptor, "w", closefd=False)
        new = io.TextIOWrapper(io.BufferedWriter(raw), getattr(old, "encoding", "utf-8"), "backslashreplace")
        if old is not None:
            old.flush()
            new.reconfigure(line_buffering=old.line_buffering or old.write_through)
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)


def discard_if_closed(descriptor: int, error: OSError) -> bool:
    """If a write failed because its reader has gone, send all later ones to the null device, and return True."""
    if error.errno not in _READER_IS_GONE:
        return False
    with open(os.devnull, "wb") as null:  # noqa: PTH123
        os.dup2(null.fileno(), descriptor)
    if descriptor == 1:
        stdout_is_closed.set()
    return True


class _Tolerant(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if not discard_if_closed(self.fileno(), error):
                raise
            return super().write(data)
