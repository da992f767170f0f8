"""An actor's supply of snapshots."""

import time
from contextlib import nullcontext, suppress

from greenroom.common.client import Client
from greenroom.common.errors import GreenroomError, MalformedError
from greenroom.common.protocol import Published
from greenroom.common.watcher import Watcher
from greenroom.proto.control_pb2 import WatchRequest

SHORTEST_INTERVAL_SECONDS = 0.05
USES_PER_LOOK = 4


class SnapshotFeed:
    """An actor can use one snapshot for each chunk, so it asks for only about two. Otherwise every actor would get
    every snapshot, and the learner's traffic would grow with the square of their number."""

    def __init__(self, client: Client, run_id: str) -> None:
        self._client = client
        self._watcher = Watcher(lambda: nullcontext(client), WatchRequest(run_id=run_id), lambda x: x)
        self._interval, self._uses, self._since = 0.0, 0, time.monotonic()

    def take(self, min_version: int, seconds: float) -> Published | None:
        """The newest at hand, if one that is new enough comes in time."""
        published = self._watcher.wait_for(min_version, 0 if self._interval else seconds)
        if published is None and self._interval:  # the stream may be holding it back
            with suppress(GreenroomError, MalformedError, ValueError):  # ValueError: the client has been closed
                published = self._client.snapshot()
            if published is None or published.version < min_version:
                published = self._watcher.wait_for(min_version, seconds)
        if published is not None:
            self._count_use()
        return published

    def close(self) -> None:
        self._watcher.close()

    def _count_use(self) -> None:
        self._uses += 1
        now = time.monotonic()
        if self._uses >= USES_PER_LOOK and now - self._since > 1.0:
            wanted, self._uses, self._since = (now - self._since) / self._uses / 2, 0, now
            wanted = wanted if wanted >= SHORTEST_INTERVAL_SECONDS else 0.0
            if not self._interval / 1.5 <= wanted <= self._interval * 1.5:
                self._interval = wanted
                self._watcher.pace(wanted)
