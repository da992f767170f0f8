"""Streaming snapshots to any number of readers, each at its own pace. It lives on the gRPC server's event loop."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress

from greenroom.common.rpc.protocol import LONGEST_INTERVAL_SECONDS, Published
from greenroom.proto.control_pb2 import SnapshotPart

FRESH_SECONDS = 0.1
SHORTEST_INTERVAL_SECONDS = 0.02


class Reader:
    """After each snapshot it pauses for its interval, unless a credit wakes it."""

    def __init__(self, interval_seconds: float) -> None:
        self.interval_seconds = min(interval_seconds, LONGEST_INTERVAL_SECONDS)
        self.woken = asyncio.Event()
        self._credited_at = time.monotonic()

    def credit(self) -> None:
        """An actor gets the snapshot that a credit names at once, and about one more before its next credit.

        If every actor got every snapshot, the learner's traffic would grow with the square of their number.
        """
        before, self._credited_at = self._credited_at, time.monotonic()
        half = max(self._credited_at - before, self.interval_seconds) / 2  # two credits may come together
        self.interval_seconds = half if half > SHORTEST_INTERVAL_SECONDS else 0.0
        self.woken.set()

    async def pause(self) -> None:
        if self.interval_seconds > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(self.interval_seconds):
                    await self.woken.wait()


class Topic:
    """The newest of a series of snapshots. A reader that is slow to take one skips those in between."""

    def __init__(self) -> None:
        self._latest: Published | None = None
        self._readers: set[Reader] = set()
        self._changed = asyncio.Event()
        self._has_ended = False

    def announce(self, snapshot: Published) -> None:
        self._latest = snapshot
        self._changed.set()
        self._changed = asyncio.Event()

    def end(self) -> None:
        """Readers get the last snapshot, if they lack it, without waiting for their turn."""
        self._has_ended = True
        for event in (self._changed, *(reader.woken for reader in self._readers)):
            event.set()

    async def read(self, reader: Reader) -> AsyncIterator[bytes]:
        sent = None
        self._readers.add(reader)
        try:
            while not (self._has_ended and self._latest is sent):
                if self._latest is None or self._latest is sent:
                    await self._changed.wait()
                    continue
                sent = self._latest
                reader.woken.clear()
                for part in parts_with_age(sent):
                    yield part
                if not self._has_ended:
                    await reader.pause()
        finally:
            self._readers.discard(reader)


def parts_with_age(snapshot: Published) -> Iterator[bytes]:
    """Readers of a fresh snapshot share all its parts, so that nothing is copied for them."""
    first, *others = snapshot.parts
    if (age := time.monotonic() - snapshot.published_at) > FRESH_SECONDS:
        first += SnapshotPart(age_seconds=age).SerializeToString()  # joined messages parse as one
    yield first
    yield from others
