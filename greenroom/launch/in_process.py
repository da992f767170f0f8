"""An actor and a learner that take turns in one thread, with no socket between them."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from greenroom.actor.link.base import RunOver
from greenroom.actor.worker import ActorOptions, work
from greenroom.common.errors import RunError
from greenroom.common.policies.build import seeded
from greenroom.common.rpc.protocol import PROTOCOL_VERSION, Published
from greenroom.common.spaces import Arrays
from greenroom.learner.coordinator import Coordinator
from greenroom.learner.run import TrainingRun
from greenroom.proto import control_pb2 as control
from greenroom.proto import data_pb2 as data

ACTOR = "this process"
NOW = 0.0  # no lease runs out, and nothing that is learned depends on a clock
TRAIN_SECONDS = 0.05


def act_here(learner: Coordinator, env: str | Callable[..., Any] | None, carry_on: Callable[[], bool]) -> None:
    """Until the run is over or `carry_on` says no."""
    with _global_seed(learner.run.seed) if learner.run.deterministic else nullcontext():
        try:
            work(DirectLink(learner, carry_on), ActorOptions(env=env), learner.context.notices.say)
        except SystemExit as error:
            raise RunError(f"The env called sys.exit({error.code!r}).") from None


@contextmanager
def _global_seed(seed: int) -> Iterator[None]:
    """For an env or an encoder that draws from the global generators."""
    states = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    try:
        with seeded(seed):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


class DirectLink:
    """The learner makes every update that is due before the actor gets its next job."""

    def __init__(self, learner: Coordinator, carry_on: Callable[[], bool]) -> None:
        self._learner, self._carry_on = learner, carry_on

    def join(self) -> control.Assignment:
        return self._learner.join(control.JoinRequest(protocol_version=PROTOCOL_VERSION, actor_id=ACTOR, name=ACTOR))

    def admit(self, request: control.AdmitRequest) -> control.Admission:
        request.actor_id, request.name, request.run_id = ACTOR, ACTOR, self._learner.run_id
        return self._learner.admit(request, NOW)

    def next_job(self) -> data.Credit | data.EvaluationJob:
        member = self._learner.pool.live[ACTOR]
        while not member.credits and member.evaluation is None:
            self.check_in()
            if not self._job.trainer.train(TRAIN_SECONDS):
                self._learner.dispatch(NOW)
        self._learner.context.stopwatch.turn_to("waiting")
        return member.evaluation if member.evaluation and not member.credits else member.credits[0]

    def newest(self, min_version: int) -> Published:
        return self._job.publisher.latest

    def exact(self, version: int) -> Published | None:
        return self._job.held(version, best=False)

    def send(self, header: data.Header, chunk: Arrays) -> None:
        header.actor_id = ACTOR
        self._learner.context.stopwatch.turn_to("ingest")
        self._learner.receive(header, [array.data.cast("B") for array in chunk.values()], NOW)

    def report(self, result: data.EvaluationResult) -> None:
        self._learner.receive(data.Header(actor_id=ACTOR, evaluation=result), [], NOW)
        if self._job.evaluations.pending is not None:
            raise RunError("The returns of the evaluation's episodes are not finite.")

    def check_in(self) -> None:
        if self._learner.over or not self._carry_on():
            raise RunOver

    @property
    def _job(self) -> TrainingRun:
        assert self._learner.job is not None
        return self._learner.job
