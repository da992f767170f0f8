"""Signals that ask a process to stop."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

BOUNCE_SECONDS = 0.25
"""A signal this soon after the last is the same request: a key that bounced, or a wrapper that forwards it."""


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number


class StopRequest:
    number: int | None = None
    """The first signal that was received, if any."""
    by_callback = False

    @property
    def is_set(self) -> bool:
        return self.number is not None or self.by_callback


@contextmanager
def stop_signals(patient: bool) -> Iterator[StopRequest]:
    """Turn Ctrl-C, SIGTERM and a hang-up into `Interrupted`. If `patient`, the first only sets the request."""
    request = StopRequest()
    handled_at = -math.inf

    def handle(number: int, frame: object) -> None:
        nonlocal handled_at
        if time.monotonic() < handled_at + BOUNCE_SECONDS:
            return
        handled_at = time.monotonic()
        first = request.number is None
        request.number = request.number or number
        if not (first and patient):
            raise Interrupted(number)

    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)
    on_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handle) for number in numbers if on_main_thread}
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
