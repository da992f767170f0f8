"""The loop's transport when actors are other processes."""

import time
from contextlib import ExitStack, closing

import zmq

from greenroom.common.rpc.addresses import Address
from greenroom.common.rpc.credentials import Credentials
from greenroom.common.rpc.protocol import Published
from greenroom.learner.coordinator import Coordinator
from greenroom.learner.server.control import ControlServer
from greenroom.learner.server.data import DataSocket
from greenroom.learner.server.mailbox import Mailbox

IDLE_MILLISECONDS = 100


class SocketTransport:
    concurrent = True

    def __init__(
        self, coordinator: Coordinator, bind: Address, data_port: int, credentials: Credentials | None
    ) -> None:
        self._stopwatch = coordinator.context.stopwatch
        with ExitStack() as cleanup:
            self._mailbox = cleanup.enter_context(closing(Mailbox()))
            self._data = DataSocket(coordinator, Address(bind.host, data_port), credentials is not None)
            cleanup.callback(self._data.close)
            self.control = ControlServer(coordinator, self._mailbox, bind, credentials, self._data.connection_info)
            cleanup.callback(self.control.close)
            self.close = cleanup.pop_all().close
        self.address = Address(bind.host, self.control.port)
        self.data_port = self._data.connection_info.data_port
        self._poller = zmq.Poller()
        self._poller.register(self._data.socket, zmq.POLLIN)
        self._poller.register(self._mailbox.fileno(), zmq.POLLIN)
        self._latest: Published | None = None
        self._best: Published | None = None

    def receive(self, wait: bool) -> float:
        now = time.monotonic()  # leases are judged by a time before the socket was emptied
        self._stopwatch.switch_to("waiting" if wait else "other")
        ready = dict(self._poller.poll(IDLE_MILLISECONDS if wait else 0))
        if self._data.socket in ready:
            self._stopwatch.switch_to("ingest")
            self._data.receive()
        self._stopwatch.switch_to("other")
        if self._mailbox.fileno() in ready:
            self._mailbox.serve()
        return now

    def publish(self, latest: Published, best: Published | None) -> None:
        if latest is not self._latest:
            self.control.broadcast(latest)
        if best is not None and best is not self._best:
            self.control.broadcast_best(best)
        self._latest, self._best = latest, best

    def reply(self, credited: list[str]) -> None:
        if credited:
            self.control.notify_credited(credited)
        self._data.reply()
