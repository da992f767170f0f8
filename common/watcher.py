"""Keeping a run's newest snapshot at hand."""

import threading
from contextlib import suppress

import grpc

from greenroom.common.client import Client
from greenroom.common.errors import MalformedError
from greenroom.common.protocol import Published, assemble
from greenroom.proto.control_pb2 import WatchRequest

RETRY_SECONDS = 0.2


class Watcher:
    """Reads the stream of snapshots in the background, and opens it again whenever it breaks."""

    def __init__(self, client: Client, run_id: str) -> None:
        self._client, self._run_id = client, run_id
        self._newest: Published | None = None
        self._changed = threading.Condition()
        self._closed = threading.Event()
        threading.Thread(target=self._watch, name="snapshots", daemon=True).start()

    def wait_for(self, min_version: int, seconds: float) -> Published | None:
        def good_enough() -> Published | None:
            return self._newest if self._newest is not None and self._newest.version >= min_version else None

        with self._changed:
            return self._changed.wait_for(good_enough, seconds)

    def close(self) -> None:
        """The thread ends once the client is closed too."""
        self._closed.set()

    def _watch(self) -> None:
        while not self._closed.is_set():
            with suppress(grpc.RpcError, MalformedError, ValueError):  # ValueError is how gRPC says "closed"
                for published in assemble(
                    self._client.run.WatchSnapshots(WatchRequest(), metadata=self._client.metadata)
                ):
                    if published.run_id != self._run_id:
                        break
                    with self._changed:
                        self._newest = published
                        self._changed.notify_all()
            self._closed.wait(RETRY_SECONDS)
