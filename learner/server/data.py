"""The learner's end of the data socket."""

import logging
import socket
import time
from contextlib import suppress

import zmq
from google.protobuf.message import DecodeError
from zmq.auth.thread import ThreadAuthenticator

from greenroom.common.chunks import MAX_CHUNK_BYTES, MAX_COLUMNS
from greenroom.common.errors import UsageError
from greenroom.common.rpc.addresses import Address
from greenroom.common.rpc.protocol import MAX_HEADER_BYTES
from greenroom.learner.coordinator import Coordinator
from greenroom.learner.server.flood_guard import FloodGuard
from greenroom.proto import control_pb2 as control
from greenroom.proto import data_pb2 as data

MESSAGES_PER_TURN = 4096  # more than the largest fleet has under way, and a flood cannot stop training
MAX_FRAMES = 1024  # a chunk has one for each of the observation's leaves, and a few more
SPARE_BYTES = 1 << 21  # for headers and heartbeats


class DataSocket:
    """An actor is known by the id in its headers. Its route changes whenever it makes a new socket."""

    def __init__(self, coordinator: Coordinator, bind: Address, encrypted: bool) -> None:
        self._coordinator = coordinator
        self._routes: dict[str, bytes] = {}
        self._context = zmq.Context()
        self.socket: zmq.Socket[bytes] = self._context.socket(zmq.ROUTER)
        self.socket.linger = 200
        self.socket.maxmsgsize = MAX_CHUNK_BYTES
        self.socket.sndhwm = self.socket.rcvhwm = 16  # for each actor, which has at most two chunks in flight
        self._authenticator: ThreadAuthenticator | None = None
        self._keys = self._encrypt() if encrypted else None
        self._guard = FloodGuard(self.socket, self._most_unread_bytes)
        self._floods_reported = 0
        try:
            local = bind.bindable()
            self.socket.ipv6 = local.is_ipv6 or (bind.is_wildcard and socket.has_dualstack_ipv6())
            self.socket.bind(f"tcp://{'*' if bind.is_wildcard else local.host}:{bind.port or '*'}")
        except (zmq.ZMQError, OSError) as error:
            self.close()
            reason = str(error.strerror).partition(" (")[0].lower()
            advice = "port with --data-port" if error.errno == zmq.EADDRINUSE else "host with --bind"
            raise UsageError(f"Cannot listen for data on {bind}: {reason}. Choose another {advice}.") from None
        port = int(self.socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])
        self.connection_info = control.Admission(data_port=port, curve=self._keys)

    def callback(self, domain: str, key: bytes) -> bool:
        """The authenticator asks whether a client's key is the one that admissions hand out."""
        return self._keys is not None and key == self._keys.client_public

    def receive(self) -> None:
        """Give the coordinator every message that has arrived."""
        for _ in range(MESSAGES_PER_TURN):
            try:
                route, head, *frames = self._next_message()
            except zmq.Again:
                return
            self._guard.delivered.add(head.get(zmq.SRCFD))
            try:
                header = data.Header.FromString(head.bytes) if len(head) <= MAX_HEADER_BYTES else None
            except DecodeError:
                header = None
            if header is None or not header.actor_id:
                self._coordinator.refuse("an unknown sender", "its header cannot be read")
                continue
            actor = None
            with suppress(UsageError):  # the pool is full, which its next Admit will report
                actor = self._coordinator.receive(header, [frame.buffer for frame in frames], time.monotonic())
            if actor is None:
                self._send(route.bytes, data.Reply(rejoin=True, finished=self._coordinator.over))
            else:
                self._routes[actor.id] = route.bytes

    def reply(self) -> None:
        """Send each actor its new acknowledgement and jobs, if it has any."""
        if self._guard.connections_closed > self._floods_reported:
            self._floods_reported += 1
            self._coordinator.refuse("an unknown sender", "it is larger than any chunk, so its connection was closed")
        live = self._coordinator.pool.live
        over = self._coordinator.over
        if len(self._routes) > len(live):
            self._routes = {actor_id: route for actor_id, route in self._routes.items() if actor_id in live}
        for actor_id, route in self._routes.items():
            actor = live.get(actor_id)
            if actor is not None and (actor.needs_reply or over):
                actor.needs_reply = False
                reply = data.Reply(acknowledged=actor.acknowledged, finished=True) if over else actor.reply()
                self._send(route, reply)

    def close(self) -> None:
        self._guard.close()
        self.socket.close()
        if self._authenticator is not None:
            self._authenticator.stop()
        self._context.term()

    def _next_message(self) -> list[zmq.Frame]:
        """Faster than `recv_multipart`, which queries the socket after each frame. Excess frames are dropped."""
        frames = [frame := self.socket.recv(zmq.NOBLOCK, copy=False)]
        while frame.more:
            frame = self.socket.recv(copy=False)
            if len(frames) < MAX_FRAMES:
                frames.append(frame)
        return frames

    def _most_unread_bytes(self) -> int:
        """An actor has at most two chunks in flight. Encryption adds a little to each."""
        if (run := self._coordinator.run) is None:
            return SPARE_BYTES
        return SPARE_BYTES + 2 * min(MAX_CHUNK_BYTES, MAX_COLUMNS * run.trainer.layout.column_bytes())

    def _encrypt(self) -> control.CurveKeys:
        """Without an authenticator, started before the bind, CURVE admits anyone who knows the public key."""
        (public, secret), (client_public, client_secret) = zmq.curve_keypair(), zmq.curve_keypair()
        self._authenticator = ThreadAuthenticator(self._context)
        self._authenticator.log.addHandler(logging.NullHandler())
        self._authenticator.start()
        self._authenticator.configure_curve_callback("*", self)
        self.socket.curve_secretkey, self.socket.curve_server = secret, True
        return control.CurveKeys(server_public=public, client_public=client_public, client_secret=client_secret)

    def _send(self, route: bytes, reply: data.Reply) -> None:
        """A reply that cannot go out is dropped: the actor's next heartbeat brings another."""
        self.socket.send_multipart([route, reply.SerializeToString()], zmq.NOBLOCK)
