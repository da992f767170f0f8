"""The learner's gRPC services, on an event loop in a thread of their own, so that no client can hold up another."""

import asyncio
import socket
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import grpc

from greenroom.common.addresses import Address
from greenroom.common.errors import UsageError
from greenroom.common.protocol import SERVER_OPTIONS, Published
from greenroom.learner.core import Learner
from greenroom.learner.mailbox import Mailbox
from greenroom.proto import control_pb2 as control
from greenroom.proto import control_pb2_grpc as services

T = TypeVar("T")
Context = grpc.aio.ServicerContext[Any, Any]

GRACE_SECONDS = 0.5


class ControlServer:
    """Calls that touch the learner go through the mailbox. Snapshots are streamed from here."""

    def __init__(self, learner: Learner, mailbox: Mailbox, bind: Address, data_port: int) -> None:
        _check_free(bind)
        self._learner, self._mailbox, self._data_port = learner, mailbox, data_port
        self._latest: Published | None = None
        self._changed, self._stopping = asyncio.Event(), asyncio.Event()
        port: Future[int] = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(bind, port)), name="grpc", daemon=True)
        self._thread.start()
        self.port = port.result()

    def broadcast(self, snapshot: Published) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._announce, snapshot)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    async def Join(self, request: control.JoinRequest, context: Context) -> control.Assignment:
        return await self._ask(lambda: self._learner.join(request), context)

    async def Admit(self, request: control.AdmitRequest, context: Context) -> control.Admission:
        admission = await self._ask(lambda: self._learner.admit(request, time.monotonic()), context)
        admission.data_port = self._data_port
        return admission

    async def Leave(self, request: control.LeaveRequest, context: Context) -> control.LeaveReply:
        return await self._ask(lambda: self._learner.leave(request), context)

    async def GetStatus(self, request: control.StatusRequest, context: Context) -> control.Status:
        return await self._ask(self._learner.status, context)

    async def GetSnapshot(
        self, request: control.SnapshotRequest, context: Context
    ) -> AsyncIterator[control.SnapshotPart]:
        job = self._learner.job
        snapshot = await self._ask(lambda: job.held(request.version, request.best), context) if job else None
        if snapshot is None:
            await context.abort(grpc.StatusCode.NOT_FOUND, "The learner holds no such snapshot.")
        for part in snapshot.parts:
            yield part

    async def WatchSnapshots(
        self, request: control.WatchRequest, context: Context
    ) -> AsyncIterator[control.SnapshotPart]:
        sent = None
        while not self._stopping.is_set():
            if self._latest is None or self._latest is sent:
                await self._changed.wait()
            else:
                sent = self._latest
                for part in sent.parts:
                    yield part

    async def _ask(self, call: Callable[[], T], context: Context) -> T:
        try:
            return await asyncio.wrap_future(self._mailbox.post(call))
        except UsageError as error:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error)[:2000])

    def _announce(self, snapshot: Published | None) -> None:
        self._latest = snapshot
        self._changed.set()
        self._changed = asyncio.Event()

    async def _serve(self, bind: Address, port: Future[int]) -> None:
        self._loop = asyncio.get_running_loop()
        server = grpc.aio.server(options=SERVER_OPTIONS)
        services.add_RunServicer_to_server(self, server)
        services.add_ActorsServicer_to_server(self, server)
        try:
            bound = server.add_insecure_port(str(bind))
        except RuntimeError:
            port.set_exception(UsageError(f"Cannot listen on {bind}. Choose another address with --bind."))
            return
        await server.start()
        port.set_result(bound)
        await self._stopping.wait()
        self._announce(None)
        await server.stop(GRACE_SECONDS)


def _check_free(bind: Address) -> None:
    """gRPC does not say why it cannot bind, and logs a page about it."""
    host = bind.host.strip("[]")
    try:
        socket.create_server((host, bind.port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0].lower()
        raise UsageError(f"Cannot listen on {bind}: {reason}. Choose another host or port with --bind.") from None
