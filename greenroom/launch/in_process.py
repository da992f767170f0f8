"""An actor and a learner that take turns in one thread, with no socket between them."""

import time
from collections.abc import Callable

from greenroom.actor.link.base import RunOver
from greenroom.actor.worker import ActorOptions, work
from greenroom.common.errors import RunError
from greenroom.common.rpc.features import FEATURES
from greenroom.common.rpc.protocol import PROTOCOL_VERSION, Published
from greenroom.common.spaces import Arrays
from greenroom.common.system.isolation import outside_user_code
from greenroom.learner.loop import Loop
from greenroom.learner.run import TrainingRun
from greenroom.learner.session import Session
from greenroom.proto import control_pb2 as control
from greenroom.proto import data_pb2 as data

ACTOR = "this process"
NOW = 0.0  # a stopped clock: no lease expires, and training does not depend on timing
REPORT_SECONDS = 0.05


def act_here(session: Session, options: ActorOptions, should_stop: Callable[[], bool]) -> None:
    """Act until the run is over or `should_stop` returns True."""
    try:
        work(DirectLink(session, should_stop), options)
    except SystemExit as error:
        raise RunError(f"The env called sys.exit({error.code!r}).") from None


class NoTransport:
    """`DirectLink` calls the coordinator itself, so there is nothing to carry."""

    concurrent = False

    def receive(self, wait: bool) -> float:
        return NOW

    def publish(self, latest: Published, best: Published | None) -> None: ...

    def reply(self, credited: list[str]) -> None: ...


class DirectLink:
    """While the actor waits for a job, it turns the learner's loop. The learner works outside the user's code."""

    def __init__(self, session: Session, should_stop: Callable[[], bool]) -> None:
        self._session, self._coordinator = session, session.coordinator
        self._loop = Loop(session, NoTransport(), should_stop)
        self._report_at = 0.0

    def join(self) -> control.Assignment:
        request = control.JoinRequest(protocol_version=PROTOCOL_VERSION, actor_id=ACTOR, name=ACTOR)
        request.features.extend(FEATURES)
        return self._coordinator.join(request)

    @outside_user_code()
    def admit(self, request: control.AdmitRequest) -> control.Admission:
        request.MergeFrom(control.AdmitRequest(actor_id=ACTOR, name=ACTOR, run_id=self._coordinator.run_id))
        return self._coordinator.admit(request, NOW)

    @outside_user_code()
    def next_job(self) -> data.Credit | data.EvaluationJob:
        actor = self._coordinator.pool.live[ACTOR]
        while not actor.credits and actor.evaluation is None:
            self.check_in()
            self._loop.turn()
        self._coordinator.context.stopwatch.switch_to("waiting")
        return actor.evaluation if actor.evaluation and not actor.credits else actor.credits[0]

    def newest(self, min_version: int) -> Published:
        return self._run.publisher.latest

    def exact(self, version: int) -> Published | None:
        return self._run.find_snapshot(version, best=False)

    @outside_user_code()
    def send(self, header: data.Header, chunk: Arrays) -> None:
        header.actor_id = ACTOR
        self._coordinator.context.stopwatch.switch_to("ingest")
        self._coordinator.receive(header, [array.data.cast("B") for array in chunk.values()], NOW)

    @outside_user_code()
    def report(self, result: data.EvaluationResult) -> None:
        self._coordinator.receive(data.Header(actor_id=ACTOR, evaluation=result), [], NOW)
        if self._run.evaluations.pending is not None:
            raise RunError("The returns of the evaluation's episodes are not finite.")

    def check_in(self) -> None:
        if (now := time.monotonic()) >= self._report_at:
            self._report_at = now + REPORT_SECONDS
            with outside_user_code():
                self._session.report_if_due()
        if not self._loop.is_running:
            raise RunOver

    @property
    def _run(self) -> TrainingRun:
        assert self._coordinator.run is not None
        return self._coordinator.run
