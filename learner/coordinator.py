"""The learner as its actors see it: who may join, what they send and what they are told. It holds no socket."""

import json
import zlib
from collections.abc import Callable, Sequence
from typing import Any

from greenroom.common.chunks import MAX_CHUNK_BYTES, MAX_COLUMNS, Frame
from greenroom.common.errors import GreenroomError, MalformedError, RunError, UsageError, printable
from greenroom.common.rpc.protocol import MAX_ERROR_LENGTH, PROTOCOL_VERSION
from greenroom.common.spaces import Spaces
from greenroom.learner.actor_pool import ActorPool, ActorState
from greenroom.learner.algorithms.registry import default_algorithm
from greenroom.learner.config.resolve import provisional, resolve
from greenroom.learner.persistence.checkpoints import Checkpoint
from greenroom.learner.run import RunContext, TrainingRun
from greenroom.learner.status import progress
from greenroom.proto import control_pb2 as control
from greenroom.proto import data_pb2 as data

MAX_ID_LENGTH = 64
ENV_SETTINGS = ("env_args", "vector_env", "env_timeout_seconds", "envs_per_actor", "eval_envs")


class Coordinator:
    """One thread uses it. A call that raises `UsageError` refuses its caller; `error` is what ends the run."""

    def __init__(self, given: dict[str, Any], context: RunContext, credits_per_actor: int) -> None:
        self._given, self.context, self._notices = given, context, context.notices
        self.run, self.run_id = provisional(given).run, context.reservations.run_id
        self.pool = ActorPool(credits_per_actor)
        self.job: TrainingRun | None = None
        self.error: GreenroomError | None = None
        self.finished_before = False
        """The run has nothing left to do, and actors that come are only told so."""
        self._dispatched_at = 0.0
        self.on_start: Callable[[TrainingRun], None] = lambda job: None

    @property
    def over(self) -> bool:
        return self.error is not None or self.finished_before or (self.job is not None and self.job.done)

    def resume(self, checkpoint: Checkpoint) -> None:
        info = checkpoint.info
        self._start(TrainingRun(resolve(self._given), info.spaces, info.env_fingerprint, self.context, checkpoint))

    def join(self, request: control.JoinRequest) -> control.Assignment:
        if request.protocol_version != PROTOCOL_VERSION:
            raise UsageError(
                f"This actor speaks protocol {request.protocol_version} and the learner speaks {PROTOCOL_VERSION}. "
                "Install the same version of greenroom on both."
            )
        if self.over:
            return control.Assignment(finished=True)
        return control.Assignment(
            run_id=self.run_id,
            env=self.run.env,
            env_args_json=json.dumps(self.run.env_args),
            env_index=self.context.reservations.allot_envs(1),
            seed=self.run.seed,
            env_timeout_seconds=self.run.env_timeout_seconds,
        )

    def admit(self, request: control.AdmitRequest, now: float) -> control.Admission:
        if self.over:
            return control.Admission(finished=True)
        if request.run_id != self.run_id:
            raise UsageError("The learner at this address has begun another run. Start the actor again to join it.")
        if not 0 < len(request.actor_id) <= MAX_ID_LENGTH:
            raise UsageError(f"An actor's id should have 1 to {MAX_ID_LENGTH} characters.")
        job = self._job_for(request)
        eval_envs = min(self.run.eval_envs, self.run.eval_episodes)
        member = self.pool.find(request.actor_id) or self._new_member(job, request, eval_envs)
        self.pool.hear(member, now)
        return control.Admission(
            envs=member.envs,
            eval_envs=eval_envs,
            vector_env=self.run.vector_env,
            next_env_index=member.next_env_index,
            layout_json=job.trainer.layout.model_dump_json(),
            env_settings=zlib.crc32(
                json.dumps([job.plan.config[key] for key in ENV_SETTINGS], sort_keys=True).encode()
            ),
        )

    def leave(self, request: control.LeaveRequest) -> control.LeaveReply:
        """An actor's failure ends the run if no other actor has shown that the env can work."""
        member = self.pool.find(request.actor_id)
        if member is not None:
            self.pool.dismiss(member, request.died)
        if request.error and not self.over:
            text = printable(request.error, MAX_ERROR_LENGTH, lines=True)
            if not self.pool.live and (self.job is None or member is not None):
                self.error = (UsageError if request.bad_input else RunError)(text)
            else:
                self._notices.now_and_then("actor failed", f"An actor has left. {text}")
        return control.LeaveReply()

    def receive(self, header: data.Header, frames: Sequence[Frame], now: float) -> ActorState | None:
        """Take in a chunk or a heartbeat. None if its sender must be admitted again."""
        member, job = self.pool.find(header.actor_id), self.job
        if member is None or job is None:
            return None
        if max(header.sequence - 1, header.sent) > member.acknowledged:
            return None  # an earlier chunk was lost on the way
        self.pool.hear(member, now)
        member.has_news = True
        if self.over:
            return member
        if header.sequence == member.acknowledged + 1:
            self._take_chunk(job, member, header, frames)
            member.acknowledged, member.credits = header.sequence, member.credits[1:]
        if header.HasField("evaluation") and job.accept_evaluation(header.evaluation):
            self.pool.withdraw_evaluation()
        return member

    def refuse(self, sender: str, reason: object) -> None:
        if self.job is not None:
            self.job.counters.refused_chunks += 1
        self._notices.now_and_then("refused", f"Refused a chunk from {sender}: {reason}.")

    def dispatch(self, now: float) -> list[str]:
        """End the leases of silent actors, hand out the jobs that are due, and say who got a credit."""
        credited = []
        self._dispatched_at = now
        for member in self.pool.silent(now):
            self.pool.dismiss(member, lost=True)
            self._notices.now_and_then("silent", f"Actor {member.name} has gone silent; others get its work.")
        if self.job is not None and not self.over:
            evaluation = self.job.evaluation_due()
            credited = self.pool.grant(self.job.credit)  # first, so that the learner has data to train on meanwhile
            if evaluation is not None:
                self.pool.lease(evaluation)
        return credited

    def status(self) -> control.Status:
        job, run, state = self.job, self.run, "failed" if self.error else "finished" if self.over else "waiting"
        status = control.Status(run_id=self.run_id, status=state, env=run.env, device=str(self.context.device))
        status.error, status.bad_input = str(self.error or ""), isinstance(self.error, UsageError)
        if job is None:
            status.short_of_data = not self.over  # even the spaces must come from an actor
            return status
        if state == "waiting" and (self.pool.live or job.catch_up_updates):
            status.status = "training"
        status.MergeFrom(progress(job, self.pool, self._dispatched_at, self.over))
        return status

    def _job_for(self, request: control.AdmitRequest) -> TrainingRun:
        """The first actor's spaces begin the job, and every later actor's must equal them."""
        try:
            spaces = Spaces.parse(request.spaces_json)
        except MalformedError as error:
            raise UsageError(f"The actor's spaces are malformed: {error}.") from None
        if self.job is None:
            if request.own_env not in ("", self.run.env) and ":" not in request.own_env + self.run.env:
                raise UsageError(f"The run's env is {self.run.env}, not {request.own_env}. Leave out --env.")
            try:
                algo = self._given.get("algo") or default_algorithm(spaces.actions, "action_limit" in self._given)
                job = TrainingRun(resolve(self._given | {"algo": algo}), spaces, request.env_fingerprint, self.context)
            except UsageError as error:
                self.error = None if request.own_env else error
                raise
            self._start(job)
        assert self.job is not None
        if spaces != self.job.spaces:
            raise UsageError(
                f"This actor's env differs from the run's {self.run.env}: {self.job.spaces.difference(spaces)}."
            )
        return self.job

    def _start(self, job: TrainingRun) -> None:
        self.job, self.run = job, job.plan.run
        self.on_start(job)

    def _new_member(self, job: TrainingRun, request: control.AdmitRequest, eval_envs: int) -> ActorState:
        """After a restart, the journal may hold a chunk whose acknowledgement never reached the actor."""
        name, settings = printable(request.name, 100), job.plan.algorithm
        most = min(MAX_COLUMNS, MAX_CHUNK_BYTES // job.trainer.layout.column_bytes())
        if request.envs > most:
            raise UsageError(f"A chunk has room for {most:,} of these envs. Use --envs {most} or fewer.")
        envs = request.envs or min(settings.envs_per_actor, most)
        if envs > getattr(settings, "rollout_envs", envs):
            self._notices.now_and_then("idle envs", f"Actor {name} has more envs than rollout_envs, so some stay idle.")
        if request.own_env not in ("", self.run.env):
            self._notices.now_and_then("own env", f"Actor {name} runs its own env, {printable(request.own_env)}.")
        elif request.env_fingerprint != job.env_fingerprint:
            warning = (
                f"Warning: the env's file has changed for actor {name} since the run began. Its spaces are the same."
            )
            self._notices.now_and_then("env file", warning)
        index = request.next_env_index or self.context.reservations.allot_envs(envs - 1 + eval_envs)
        journalled = job.journal.tally.acknowledged.get(request.actor_id, 0) if job.journal else 0
        return ActorState(request.actor_id, name, envs, index, max(request.acknowledged, journalled))

    def _take_chunk(self, job: TrainingRun, member: ActorState, header: data.Header, frames: Sequence[Frame]) -> None:
        try:
            if header.columns > member.envs:
                raise MalformedError(f"it has {header.columns} columns, from an actor with {member.envs} envs")
            member.env_steps += job.accept_chunk(header, frames)
            member.env_faults += header.faults
        except MalformedError as error:
            self.refuse(member.name, error)
