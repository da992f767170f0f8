"""Closing a data connection that sends one message without end.

libzmq limits the size of a frame but not the number of frames, and hands over nothing until a message is complete. So a
thread compares the bytes that Linux has received on each connection with the messages that have come out of it.
"""

import socket
import struct
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

import psutil
import zmq
from zmq.utils.monitor import recv_monitor_message

POLL_MILLISECONDS = 50
GROWTH_BYTES = 1 << 24
"""Checking a large fleet's connections takes time, so it is done only when the process has grown by this much."""
_BYTES_RECEIVED = struct.Struct("128xQ")  # tcpi_bytes_received, in Linux's struct tcp_info
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)  # or a sender that is blocked would not hear of it


class FloodGuard:
    """Make it before the socket is bound. It does nothing on other systems than Linux."""

    def __init__(self, router: zmq.Socket[bytes], most_bytes: Callable[[], int]) -> None:
        self.delivered: set[int] = set()
        """The socket's owner adds the descriptor of each connection from which it has taken a message."""
        self.connections_closed = 0
        self._router = router
        self._most_bytes = most_bytes
        self._events = router.get_monitor_socket(zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED | zmq.EVENT_LISTENING)
        self._port = 0
        self._accounted: dict[int, int] = {}  # by descriptor, the bytes received when it had last delivered a message
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="flood guard", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._router.disable_monitor()
        self._closed.set()
        self._thread.join()
        self._events.close(linger=0)

    def _watch(self) -> None:
        process = psutil.Process()
        baseline = 0
        while not self._closed.wait(POLL_MILLISECONDS / 1000):
            self._read_events()
            memory = process.memory_info().rss
            baseline = min(baseline, memory)
            if memory > baseline + GROWTH_BYTES or self.connections_closed:  # a second flood reuses the first's memory
                baseline = memory
                for descriptor in self._accounted:
                    with suppress(OSError):
                        self._check(descriptor)

    def _read_events(self) -> None:
        while self._events.poll(0):
            event = recv_monitor_message(self._events)
            if event["event"] == zmq.EVENT_LISTENING:
                self._port = int(event["endpoint"].rpartition(b":")[2])
            elif event["event"] == zmq.EVENT_DISCONNECTED:
                self._accounted.pop(int(event["value"]), None)
            elif sys.platform == "linux" and hasattr(socket, "TCP_INFO"):
                self._accounted[int(event["value"])] = 0

    def _check(self, descriptor: int) -> None:
        """It works on a duplicate, and checks the port, since libzmq may close the descriptor at any moment."""
        with socket.fromfd(descriptor, socket.AF_INET6, socket.SOCK_STREAM) as connection:
            info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_RECEIVED.size)
            if len(info) < _BYTES_RECEIVED.size or connection.getsockname()[1] != self._port:
                return
            (received,) = _BYTES_RECEIVED.unpack(info)
            if descriptor in self.delivered:
                self.delivered.discard(descriptor)
                self._accounted[descriptor] = received
            elif received - self._accounted[descriptor] > self._most_bytes():
                self._accounted[descriptor] = received
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
                connection.shutdown(socket.SHUT_RDWR)
                self.connections_closed += 1
