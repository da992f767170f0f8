"""The learner's gRPC services, on an event loop in a thread of their own, so that no client can hold up another."""

import asyncio
import hmac
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from greenroom.common.errors import UsageError
from greenroom.common.rpc.addresses import Address
from greenroom.common.rpc.credentials import Credentials
from greenroom.common.rpc.protocol import SERVER_OPTIONS, Published
from greenroom.learner.coordinator import Coordinator
from greenroom.learner.server.mailbox import Mailbox
from greenroom.learner.server.snapshot_streams import Reader, Topic, parts_with_age
from greenroom.proto import control_pb2 as control
from greenroom.proto import control_pb2_grpc as services

T = TypeVar("T")
Context = grpc.aio.ServicerContext[Any, Any]

GRACE_SECONDS = 0.5


class ControlServer:
    """Calls that touch the learner go through the mailbox. Snapshots are streamed from here."""

    def __init__(
        self,
        coordinator: Coordinator,
        mailbox: Mailbox,
        bind: Address,
        credentials: Credentials | None,
        data: control.Admission,
    ) -> None:
        """`data` says how to reach the data socket, and is added to every admission."""
        _check_free(bind)
        self._coordinator = coordinator
        self._mailbox = mailbox
        self._credentials = credentials
        self._data = data
        self._ending: control.Status | None = None
        self._ended, self._stopping = asyncio.Event(), asyncio.Event()
        self._latest, self._best = Topic(), Topic()
        self._actors: WeakValueDictionary[str, Reader] = WeakValueDictionary()
        port: Future[int] = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(bind, port)), name="grpc", daemon=True)
        self._thread.start()
        self.port = port.result()

    def broadcast(self, snapshot: Published) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._latest.announce, snapshot)

    def broadcast_best(self, snapshot: Published) -> None:
        self._loop.call_soon_threadsafe(self._best.announce, snapshot)

    def notify_credited(self, actor_ids: list[str]) -> None:
        """These actors have a new credit, so send them the newest snapshot now."""
        self._loop.call_soon_threadsafe(self._credit, actor_ids)

    def announce_end(self, status: control.Status) -> None:
        self._ending = status
        self._loop.call_soon_threadsafe(self._end)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    async def Join(self, request: control.JoinRequest, context: Context) -> control.Assignment:
        await self._authorize(context, acting=True)
        return await self._on_training_thread(lambda: self._coordinator.join(request), context)

    async def Admit(self, request: control.AdmitRequest, context: Context) -> control.Admission:
        await self._authorize(context, acting=True)
        admission = await self._on_training_thread(lambda: self._coordinator.admit(request, time.monotonic()), context)
        admission.MergeFrom(self._data)
        return admission

    async def Leave(self, request: control.LeaveRequest, context: Context) -> control.LeaveReply:
        await self._authorize(context, acting=True)
        return await self._on_training_thread(lambda: self._coordinator.leave(request), context)

    async def GetStatus(self, request: control.StatusRequest, context: Context) -> control.Status:
        await self._authorize(context)
        return self._ending or await self._on_training_thread(self._coordinator.status, context)

    async def WaitForEnd(self, request: control.StatusRequest, context: Context) -> control.Status:
        await self._authorize(context)
        await self._ended.wait()
        if self._ending is None:
            await context.abort(grpc.StatusCode.CANCELLED, "The learner has stopped.")
        return self._ending

    async def GetSnapshot(self, request: control.SnapshotRequest, context: Context) -> AsyncIterator[bytes]:
        await self._authorize(context)
        run = self._coordinator.run
        snapshot = (
            await self._on_training_thread(lambda: run.find_snapshot(request.version, request.best), context)
            if run
            else None
        )
        if snapshot is None:
            await context.abort(grpc.StatusCode.NOT_FOUND, "The learner holds no such snapshot.")
        for part in parts_with_age(snapshot):
            yield part

    async def WatchSnapshots(self, request: control.WatchRequest, context: Context) -> AsyncIterator[bytes]:
        await self._authorize(context)
        if request.run_id not in ("", self._coordinator.run_id):
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "The learner there has begun another run.")
        await context.send_initial_metadata([("greenroom-run", self._coordinator.run_id)])
        reader = Reader(request.min_interval_seconds)
        if request.actor_id:
            await self._authorize(context, acting=True)
            self._actors[request.actor_id] = reader
        async for part in (self._best if request.best else self._latest).read(reader):
            yield part
        if self._ending is None or self._ending.status != "finished":
            await context.abort(grpc.StatusCode.UNAVAILABLE, "The learner has stopped.")

    async def _authorize(self, context: Context, acting: bool = False) -> None:
        own = self._credentials
        if own is None:
            return
        header = next((str(value) for key, value in context.invocation_metadata() or () if key == "authorization"), "")
        is_actor, is_reader = (
            token is not None and hmac.compare_digest(header.encode(), f"Bearer {token}".encode())
            for token in (own.token, own.reader_token)
        )
        if is_reader and acting:
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, "These credentials are read-only. Use actor.json.")
        if not (is_actor or is_reader):
            problem = "These are the wrong credentials for this learner" if header else "This learner needs credentials"
            advice = "Use a file made with its own" if own.certificate else "Name its run folder, which holds its token"
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, f"{problem}. {advice}.")

    async def _on_training_thread(self, call: Callable[[], T], context: Context) -> T:
        try:
            return await asyncio.wrap_future(self._mailbox.post(call))
        except UsageError as error:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error)[:2000])

    def _credit(self, actor_ids: list[str]) -> None:
        for actor_id in actor_ids:
            if (reader := self._actors.get(actor_id)) is not None:
                reader.credit()

    def _end(self) -> None:
        self._ended.set()
        self._latest.end()
        self._best.end()

    def _run_service(self) -> grpc.GenericRpcHandler:
        """The generated registration would serialise a snapshot's parts anew for every reader."""
        unary, streaming = grpc.unary_unary_rpc_method_handler, grpc.unary_stream_rpc_method_handler
        status = (control.StatusRequest.FromString, control.Status.SerializeToString)
        handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            "GetStatus": unary(self.GetStatus, *status),
            "WaitForEnd": unary(self.WaitForEnd, *status),
            "GetSnapshot": streaming(self.GetSnapshot, control.SnapshotRequest.FromString),
            "WatchSnapshots": streaming(self.WatchSnapshots, control.WatchRequest.FromString),
        }
        return grpc.method_handlers_generic_handler("greenroom.v1.Run", handlers)

    async def _serve(self, bind: Address, port: Future[int]) -> None:
        self._loop = asyncio.get_running_loop()
        server = grpc.aio.server(options=SERVER_OPTIONS)
        server.add_generic_rpc_handlers([self._run_service()])
        services.add_ActorsServicer_to_server(self, server)
        names = [x.full_name for x in control.DESCRIPTOR.services_by_name.values()]
        checks = health.aio.HealthServicer()
        for name in names:
            await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)
        reflection.enable_server_reflection([*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
        try:
            bound = _listen(server, bind, self._credentials)
        except RuntimeError:
            port.set_exception(UsageError(f"Cannot listen on {bind}. Check --bind, and that credentials are intact."))
            return
        await server.start()
        port.set_result(bound)
        await self._stopping.wait()
        self._end()
        await checks.enter_graceful_shutdown()
        await server.stop(GRACE_SECONDS)


def _listen(server: grpc.aio.Server, bind: Address, credentials: Credentials | None) -> int:
    if credentials is None or not (credentials.private_key and credentials.certificate):
        return server.add_insecure_port(str(bind))
    identity = (credentials.private_key.encode(), credentials.certificate.encode())
    return server.add_secure_port(str(bind), grpc.ssl_server_credentials([identity]))


def _check_free(bind: Address) -> None:
    """gRPC does not say why it cannot bind, and logs a page about it."""
    try:
        bind.bindable()
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0].lower()
        raise UsageError(f"Cannot listen on {bind}: {reason}. Choose another host or port with --bind.") from None
