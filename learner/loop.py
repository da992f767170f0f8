"""The learner's loop. With sockets or with `--actors 0`, every turn takes the same steps on the training thread."""

from collections.abc import Callable
from typing import Protocol

from greenroom.common.rpc.protocol import Published
from greenroom.learner.session import Session

TRAIN_SECONDS = 0.004
"""How long the learner trains before it looks at its sockets again."""


class Transport(Protocol):
    """How the learner and its actors reach each other."""

    concurrent: bool
    """Actors can collect while the learner trains. Otherwise they get work only when no update is due."""

    def receive(self, wait: bool) -> float:
        """Give the coordinator what has arrived. Returns the time up to which it has now heard everything."""

    def publish(self, latest: Published, best: Published | None) -> None: ...

    def reply(self, credited: list[str]) -> None:
        """Send each actor its acknowledgement and its jobs. These actors have a new credit."""


class Loop:
    def __init__(self, session: Session, transport: Transport, should_stop: Callable[[], bool]) -> None:
        self._session, self._transport, self._should_stop = session, transport, should_stop
        self._coordinator = session.coordinator
        self._was_busy = True

    @property
    def is_running(self) -> bool:
        return not (self._coordinator.over or self._should_stop())

    def turn(self) -> None:
        coordinator, transport = self._coordinator, self._transport
        now = transport.receive(wait=not self._was_busy)
        credited = coordinator.grant(now) if transport.concurrent or coordinator.is_idle else []
        if (run := coordinator.run) is not None:
            transport.publish(run.publisher.latest, run.checkpointer.saved_best)
        transport.reply(credited)
        self._was_busy = False
        if run is not None and self.is_running:
            self._was_busy = run.trainer.train(TRAIN_SECONDS)
            run.checkpointer.save_if_due()
        self._session.report_if_due()
