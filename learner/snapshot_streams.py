"""Streaming snapshots to any number of readers, each at its own pace. It lives on the gRPC server's event loop."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress

from greenroom.common.protocol import LONGEST_INTERVAL_SECONDS, Published
from greenroom.proto.control_pb2 import SnapshotPart

FRESH_SECONDS = 0.1


class Topic:
    """The newest of a series of snapshots. A reader that is slow to take one skips those in between."""

    def __init__(self) -> None:
        self._latest: Published | None = None
        self._changed, self._ended = asyncio.Event(), asyncio.Event()

    def announce(self, snapshot: Published) -> None:
        self._latest = snapshot
        self._changed.set()
        self._changed = asyncio.Event()

    def end(self) -> None:
        """Readers get the last snapshot, if they lack it, without waiting for their turn."""
        self._ended.set()
        self._changed.set()

    async def read(self, min_interval_seconds: float) -> AsyncIterator[bytes]:
        sent = None
        while not (self._ended.is_set() and self._latest is sent):
            if self._latest is None or self._latest is sent:
                await self._changed.wait()
                continue
            sent = self._latest
            for part in parts_with_age(sent):
                yield part
            if min_interval_seconds > 0:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._ended.wait(), min(min_interval_seconds, LONGEST_INTERVAL_SECONDS))


def parts_with_age(snapshot: Published) -> Iterator[bytes]:
    """Readers of a fresh snapshot share all its parts, so that nothing is copied for them."""
    first, *others = snapshot.parts
    if (age := time.monotonic() - snapshot.published_at) > FRESH_SECONDS:
        first += SnapshotPart(age_seconds=age).SerializeToString()  # joined messages parse as one
    yield first
    yield from others
