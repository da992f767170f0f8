"""Two network namespaces joined by a link whose delay can be changed. It needs root.

Packets pass through a TUN device at each end, since not every kernel has netem.
"""

import ctypes
import fcntl
import os
import select
import struct
import subprocess
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from tests.support.shell import namespace

NEAR, FAR = "10.77.0.1", "10.77.0.2"
TUNSETIFF, IFF_TUN_NO_PI, CLONE_NEWNET = 0x400454CA, 0x1001, 0x40000000


class Link:
    def __init__(self, far: list[str]) -> None:
        self.far, self.round_trip_seconds = far, 0.0
        self._ends = [_tun("near"), _tun("far")]
        _ip([], "link", "set", "far", "netns", far[1].removeprefix("--target="))
        for inside, name, address in (([], "near", NEAR), (far, "far", FAR)):
            _ip(inside, "address", "add", f"{address}/24", "dev", name)
            _ip(inside, "link", "set", name, "mtu", "60000", "txqueuelen", "10000", "up")
        threading.Thread(target=self._carry, daemon=True).start()

    def _carry(self) -> None:
        on_the_way: deque[tuple[float, int, bytes]] = deque()
        while True:
            wait = max(0, on_the_way[0][0] - time.monotonic()) if on_the_way else None
            for end in select.select(self._ends, [], [], wait)[0]:
                due = time.monotonic() + self.round_trip_seconds / 2
                on_the_way.append((due, sum(self._ends) - end, os.read(end, 65_536)))
            while on_the_way and on_the_way[0][0] <= time.monotonic():
                os.write(*on_the_way.popleft()[1:])


@contextmanager
def linked_hosts() -> Iterator[Link]:
    """This process moves to the near one for good, so call it before any thread is started."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "Making a network namespace needs root")
    _ip([], "link", "set", "lo", "up")
    with namespace("far") as far:
        yield Link(far)


def _tun(name: str) -> int:
    descriptor = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(descriptor, TUNSETIFF, struct.pack("16sH", name.encode(), IFF_TUN_NO_PI))
    return descriptor


def _ip(inside: list[str], *words: str) -> None:
    subprocess.run([*inside, "ip", *words], check=True)
