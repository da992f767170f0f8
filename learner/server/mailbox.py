"""A queue of calls that other threads want made on the training thread."""

import socket
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from greenroom.common.errors import UsageError

T = TypeVar("T")


class Mailbox:
    """It is readable, for `poll`, while calls are waiting."""

    def __init__(self) -> None:
        self._calls: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._wakeup_reader.setblocking(False)
        self._wakeup_writer.setblocking(False)

    def fileno(self) -> int:
        return self._wakeup_reader.fileno()

    def post(self, call: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._calls.append((call, future))
        with suppress(OSError):  # a wake-up is already pending, or the mailbox is closed
            self._wakeup_writer.send(b"!")
        return future

    def serve(self) -> None:
        """Make the waiting calls. A `UsageError` goes to the caller, and any other error is the learner's own."""
        with suppress(BlockingIOError):
            self._wakeup_reader.recv(4096)
        while self._calls:
            call, future = self._calls.popleft()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call())
                except UsageError as error:
                    future.set_exception(error)

    def close(self) -> None:
        self._wakeup_reader.close()
        self._wakeup_writer.close()
