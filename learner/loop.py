"""The learner's loop when its actors are other processes: the training thread polls between updates."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing

import zmq

from greenroom.common.rpc.addresses import Address
from greenroom.common.rpc.credentials import Credentials
from greenroom.learner.coordinator import Coordinator
from greenroom.learner.server.control import ControlServer
from greenroom.learner.server.data import DataSocket
from greenroom.learner.server.mailbox import Mailbox

TRAIN_SECONDS = 0.004
"""How long the learner trains before it looks at its sockets again."""
IDLE_MILLISECONDS = 100
FAREWELL_SECONDS = 3.0
DRAIN_SECONDS = 1.0


class Server:
    def __init__(self, learner: Coordinator, bind: Address, data_port: int, credentials: Credentials | None) -> None:
        self._learner = learner
        with ExitStack() as cleanup:
            self._mailbox = cleanup.enter_context(closing(Mailbox()))
            self._data = cleanup.enter_context(
                closing(DataSocket(learner, Address(bind.host, data_port), credentials is not None))
            )
            directions = self._data.directions
            self._control = control = cleanup.enter_context(
                closing(ControlServer(learner, self._mailbox, bind, credentials, directions))
            )
            self._cleanup = cleanup.pop_all()
        learner.context.broadcast, learner.context.broadcast_best = control.broadcast, control.broadcast_best
        self.address, self.data_port = Address(bind.host, control.port), directions.data_port
        self._poller = zmq.Poller()
        self._poller.register(self._data.socket, zmq.POLLIN)
        self._poller.register(self._mailbox.fileno(), zmq.POLLIN)

    def run(self, carry_on: Callable[[], bool]) -> None:
        """Serve and train until the run is over or `carry_on` says no."""
        learner, busy = self._learner, False
        while not learner.over and carry_on():
            self._exchange(0 if busy else IDLE_MILLISECONDS)
            busy = learner.job is not None and not learner.over and learner.job.trainer.train(TRAIN_SECONDS)

    def say_farewell(self, at_least_seconds: float = 0.0) -> None:
        """Tell actors that the run is over, and wait a little for them to leave."""
        started = time.monotonic()
        self._control.announce_end(self._learner.status())
        while time.monotonic() - started < (FAREWELL_SECONDS if self._learner.pool.live else at_least_seconds):
            self._exchange(IDLE_MILLISECONDS if time.monotonic() - started > 0.01 else 1)

    def drain(self) -> None:
        """Take in what actors that have been asked to stop are flushing."""
        deadline = time.monotonic() + DRAIN_SECONDS
        while self._learner.pool.live and time.monotonic() < deadline:
            self._exchange(IDLE_MILLISECONDS)

    def close(self) -> None:
        self._cleanup.close()

    def _exchange(self, wait_milliseconds: int) -> None:
        now = time.monotonic()  # leases are judged by a time before the socket was emptied
        stopwatch = self._learner.context.stopwatch
        stopwatch.turn_to("waiting" if wait_milliseconds else "other")
        ready = dict(self._poller.poll(wait_milliseconds))
        if self._data.socket in ready:
            stopwatch.turn_to("ingest")
            self._data.receive()
        stopwatch.turn_to("other")
        if self._mailbox.fileno() in ready:
            self._mailbox.serve()
        if credited := self._learner.dispatch(now):
            self._control.hurry(credited)
        self._data.reply()
