"""The actor's end of the data socket. It keeps every chunk until the learner has acknowledged it."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

import zmq

from greenroom.common.rpc.addresses import Address
from greenroom.common.rpc.protocol import HEARTBEAT_SECONDS, MAX_HEADER_BYTES
from greenroom.common.spaces import Arrays
from greenroom.proto import control_pb2 as control
from greenroom.proto import data_pb2 as data

SILENCE_SECONDS = 3.0
BYTES_PER_SECOND = 2_000_000
"""Heartbeats queue behind chunks, so silence is tolerated for longer while large ones are on their way. The speed
that is assumed halves with each new socket that hears nothing."""
_MORE_WITHOUT_BLOCKING = int(zmq.SNDMORE | zmq.NOBLOCK)  # `send_multipart` combines these anew for each frame


class Outbox:
    """Not thread-safe: one thread at a time may use it."""

    def __init__(self, actor_id: str) -> None:
        self._actor_id = actor_id
        self._context = zmq.Context()
        self._socket: zmq.Socket[bytes] | None = None
        self._unacknowledged: deque[tuple[int, list[memoryview]]] = deque()
        self._received_at = self._sent_at = 0.0
        self.sent = self.acknowledged = self.unanswered_sockets = 0
        self.result: data.EvaluationResult | None = None
        """An evaluation result, which is sent with every heartbeat until the learner has it."""

    def connect(self, host: str, admission: control.Admission) -> None:
        """Resend what is unacknowledged on a new socket, since the old one may be half-open or broken."""
        if self._socket is not None:
            self._socket.close()
        self._peer = (host, admission)
        self.unanswered_sockets = min(self.unanswered_sockets + 1, 8)
        self._socket = socket = self._context.socket(zmq.DEALER)
        address = Address(host, admission.data_port).listening()
        socket.ipv6 = address.is_ipv6
        socket.linger = 0
        socket.maxmsgsize = MAX_HEADER_BYTES
        if admission.HasField("curve"):
            keys = admission.curve
            socket.curve_serverkey, socket.curve_publickey = keys.server_public, keys.client_public
            socket.curve_secretkey = keys.client_secret
        socket.connect(f"tcp://{address}")
        self._received_at = time.monotonic()
        for _, frames in self._unacknowledged:
            self._transmit(frames)
        self.heartbeat()

    def send(self, header: data.Header, chunk: Arrays) -> None:
        header.actor_id = self._actor_id
        self.sent = header.sequence
        frames = [memoryview(header.SerializeToString()), *(array.data.cast("B") for array in chunk.values())]
        self._unacknowledged.append((header.sequence, frames))
        self._transmit(frames)

    def heartbeat(self) -> None:
        header = data.Header(actor_id=self._actor_id, sent=self.sent, evaluation=self.result)
        self._transmit([memoryview(header.SerializeToString())])

    def replies(self, wait_seconds: float) -> Iterator[data.Reply]:
        """The replies that have arrived. If there is none, it waits this long for one."""
        assert self._socket is not None
        if time.monotonic() - self._sent_at >= HEARTBEAT_SECONDS:
            self.heartbeat()
        while self._socket.poll(round(1000 * wait_seconds)):
            reply = data.Reply.FromString(self._socket.recv())
            self._received_at = time.monotonic()
            self.unanswered_sockets = wait_seconds = 0
            self.acknowledged = max(self.acknowledged, reply.acknowledged)
            while self._unacknowledged and self._unacknowledged[0][0] <= self.acknowledged:
                self._unacknowledged.popleft()
            yield reply

    def flush(self, seconds: float) -> None:
        """Wait for the last acknowledgement, on a new socket, since a signal may have cut a message short."""
        deadline = time.monotonic() + seconds
        if self._unacknowledged:
            self.connect(*self._peer)
        while self._unacknowledged and time.monotonic() < deadline:
            if any(reply.finished for reply in self.replies(HEARTBEAT_SECONDS / 2)):
                return

    @property
    def silent(self) -> bool:
        waiting_bytes = sum(frame.nbytes for _, frames in self._unacknowledged for frame in frames)
        speed = BYTES_PER_SECOND >> self.unanswered_sockets
        return time.monotonic() - self._received_at > SILENCE_SECONDS + waiting_bytes / speed

    def close(self) -> None:
        self._context.destroy(linger=0)

    def _transmit(self, frames: list[memoryview]) -> None:
        assert self._socket is not None
        self._sent_at = time.monotonic()
        with suppress(zmq.Again):  # nobody is listening, so the silence will lead to a new socket and a resend
            for frame in frames[:-1]:
                self._socket.send(frame, _MORE_WITHOUT_BLOCKING, copy=False)
            self._socket.send(frames[-1], zmq.NOBLOCK, copy=False)
