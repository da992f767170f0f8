"""A background subscription to a run's newest snapshot."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Generic, TypeVar

import grpc

from greenroom.common.errors import GreenroomError, MalformedError, RefusedError, RunError, UsageError
from greenroom.common.rpc.client import Client, retry_pauses
from greenroom.common.rpc.protocol import Published, assemble
from greenroom.proto.control_pb2 import WatchRequest

T = TypeVar("T")


class Subscriber(Generic[T]):
    """Reads the stream of snapshots in the background, and opens it again whenever it breaks.

    It stays with the run of the request, or else with that of its first snapshot. `prepare` runs in the background too.
    While no learner answers, `saved` gives the run's snapshot from elsewhere, and whether the run has finished.
    """

    def __init__(
        self,
        connect: Callable[[], AbstractContextManager[Client]],
        request: WatchRequest,
        prepare: Callable[[Published], T],
        saved: Callable[[], tuple[Published, bool] | None] = lambda: None,
    ) -> None:
        self._connect = connect
        self._request = request
        self._prepare = prepare
        self._saved = saved
        self.newest: T | None = None
        self.version = 0
        self.connected = self.run_finished = False
        self.problem: GreenroomError | None = None
        """Why the stream is broken."""
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._stream: Any = None
        self._thread = threading.Thread(target=self._watch, name="snapshots", daemon=True)
        self._thread.start()

    def wait_for(self, min_version: int, seconds: float | None, give_up: Callable[[], bool] = bool) -> T | None:
        """None if the time runs out, the subscriber is closed or `give_up` says so."""

        def has_come() -> bool:
            return self.newest is not None and self.version >= min_version

        with self._changed:
            self._changed.wait_for(lambda: has_come() or self._closed.is_set() or give_up(), seconds)
            return self.newest if has_come() else None

    def close(self, wait_seconds: float = 0.0) -> None:
        with self._changed:
            self._closed.set()
            if self._stream is not None:
                self._stream.cancel()
            self._changed.notify_all()
        if wait_seconds and threading.current_thread() is not self._thread:
            self._thread.join(wait_seconds)

    def _watch(self) -> None:
        pauses = retry_pauses()
        while not self._closed.is_set():
            before = self.version
            problem = None
            try:
                self._catch_up()
            except GreenroomError as error:
                problem = error
            except (MalformedError, ValueError) as error:  # ValueError is how gRPC says that the channel is closed
                problem = RunError(f"Cannot use what the learner sent: {error}.")
            except Exception as error:  # from the code of an encoder
                problem = UsageError(f"Cannot build the learner's policy: {error!r}.")
            with self._changed:
                self.connected = False
                self.problem = problem
                self.run_finished |= problem is None
                self._changed.notify_all()
            pauses = pauses if self.version == before else retry_pauses()
            self._closed.wait(next(pauses))

    def _catch_up(self) -> None:
        """Returns when the run has finished, and raises if it has not and no learner answers."""
        try:
            with self._connect() as client:
                self._read(client)
        except RunError:
            if self._closed.is_set() or (saved := self._saved()) is None:
                raise
            published, has_finished = saved
            if self._request.run_id not in ("", published.run_id):
                raise RefusedError("The run folder now holds another run.") from None
            self.connected = False
            if published.version > self.version:
                self._accept(published)
            if not has_finished:
                raise

    def _accept(self, published: Published) -> None:
        self._request.run_id = published.run_id
        prepared = self._prepare(published)
        with self._changed:
            self.run_finished &= published.version == self.version  # a newer one means that the run was extended
            self.newest = prepared
            self.version = published.version
            self._changed.notify_all()

    def _read(self, client: Client) -> None:
        with self._changed:
            if self._closed.is_set():
                return
            self._stream = stream = client.run.WatchSnapshots(self._request, metadata=client.metadata)
        try:
            if any(key == "greenroom-run" for key, _ in stream.initial_metadata() or ()):
                self.connected = True
                self.problem = None
            for published in assemble(stream):
                if self._request.run_id not in ("", published.run_id):
                    raise MalformedError("it belongs to another run")
                self._accept(published)
        except grpc.RpcError as error:
            raise (RunError("The stream was closed.") if self._closed.is_set() else client.explain(error)) from None
        finally:
            stream.cancel()
