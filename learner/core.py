"""The learner as its actors see it: who may join, what they send and what they are told. It holds no socket."""

import json
import secrets
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import torch

from greenroom.common.chunks import MAX_CHUNK_BYTES, MAX_COLUMNS, Frame
from greenroom.common.errors import GreenroomError, MalformedError, RunError, UsageError, printable
from greenroom.common.protocol import PROTOCOL_VERSION, Published
from greenroom.common.spaces import Spaces
from greenroom.learner.algorithms.registry import default_algorithm
from greenroom.learner.fleet import Fleet, Member
from greenroom.learner.job import Job
from greenroom.learner.notices import Notices
from greenroom.learner.resolve import provisional, resolve
from greenroom.learner.run_folder import RunFolder
from greenroom.proto import control_pb2 as control
from greenroom.proto import data_pb2 as data

MAX_ID_LENGTH = 64


class Learner:
    """One thread uses it. A call that raises `UsageError` refuses its caller; `error` is what ends the run."""

    def __init__(
        self, given: dict[str, Any], device: torch.device, folder: RunFolder, notices: Notices, credits_per_actor: int
    ) -> None:
        self._given, self._device, self._folder, self._notices = given, device, folder, notices
        self._run = provisional(given).run
        self._next_env_index = 0
        self.run_id = secrets.token_hex(6)
        self.fleet = Fleet(credits_per_actor)
        self.job: Job | None = None
        self.error: GreenroomError | None = None
        self.on_start: Callable[[Job], None] = lambda job: None
        self.broadcast: Callable[[Published], None] = lambda snapshot: None

    @property
    def over(self) -> bool:
        return self.error is not None or (self.job is not None and self.job.done)

    def join(self, request: control.JoinRequest) -> control.Assignment:
        if request.protocol_version != PROTOCOL_VERSION:
            raise UsageError(
                f"This actor speaks protocol {request.protocol_version} and the learner speaks {PROTOCOL_VERSION}. "
                "Install the same version of greenroom on both."
            )
        return control.Assignment(
            finished=self.over,
            run_id=self.run_id,
            env=self._run.env,
            env_args_json=json.dumps(self._run.env_args),
            env_index=self._allot_envs(1),
            seed=self._run.seed,
        )

    def admit(self, request: control.AdmitRequest, now: float) -> control.Admission:
        if self.over:
            return control.Admission(finished=True)
        if request.run_id != self.run_id:
            raise UsageError("The learner at this address has begun another run. Start the actor again to join it.")
        if not 0 < len(request.actor_id) <= MAX_ID_LENGTH:
            raise UsageError(f"An actor's id should have 1 to {MAX_ID_LENGTH} characters.")
        job = self._job_for(request)
        run, layout, name = job.plan.run, job.trainer.layout, printable(request.name, 100)
        eval_envs = min(run.eval_envs, run.eval_episodes)
        member = self.fleet.find(request.actor_id)
        if member is None:
            most = min(MAX_COLUMNS, MAX_CHUNK_BYTES // layout.column_bytes())
            if request.envs > most:
                raise UsageError(f"A chunk has room for {most:,} of these envs. Use --envs {most} or fewer.")
            envs = request.envs or min(job.plan.algorithm.envs_per_actor, most)
            member = Member(request.actor_id, name, envs, self._allot_envs(envs - 1 + eval_envs), request.acknowledged)
            if request.own_env not in ("", run.env):
                self._notices.now_and_then("own env", f"Actor {name} runs its own env, {printable(request.own_env)}.")
        self.fleet.hear(member, now)
        return control.Admission(
            envs=member.envs,
            eval_envs=eval_envs,
            next_env_index=member.next_env_index,
            layout_json=layout.model_dump_json(),
        )

    def leave(self, request: control.LeaveRequest) -> control.LeaveReply:
        """An actor's failure ends the run if no other actor has shown that the env can work."""
        member = self.fleet.find(request.actor_id)
        if member is not None:
            self.fleet.dismiss(member)
        if request.error and not self.over:
            text = printable(request.error, 8000, lines=True)
            if not self.fleet.live and (self.job is None or member is not None):
                self.error = (UsageError if request.bad_input else RunError)(text)
            else:
                self._notices.now_and_then("actor failed", f"An actor has left. {text}")
        return control.LeaveReply()

    def receive(self, header: data.Header, frames: Sequence[Frame], now: float) -> Member | None:
        """Take in a chunk or a heartbeat. None if its sender must be admitted again."""
        member, job = self.fleet.find(header.actor_id), self.job
        if member is None or job is None:
            return None
        if max(header.sequence - 1, header.sent) > member.acknowledged:
            return None  # an earlier chunk was lost on the way
        self.fleet.hear(member, now)
        member.has_news = True
        if self.over:
            return member
        if header.sequence == member.acknowledged + 1:
            self._take_chunk(job, member, header, frames)
            member.acknowledged, member.credits = header.sequence, member.credits[1:]
        if header.HasField("evaluation") and job.accept_evaluation(header.evaluation):
            self.fleet.withdraw_evaluation()
        return member

    def refuse(self, sender: str, reason: object) -> None:
        if self.job is not None:
            self.job.counters.refused_chunks += 1
        self._notices.now_and_then("refused", f"Refused a chunk from {sender}: {reason}.")

    def dispatch(self, now: float) -> None:
        """End the leases of silent actors, and hand out the jobs that are due."""
        for member in self.fleet.silent(now):
            self.fleet.dismiss(member)
            self._notices.now_and_then("silent", f"Actor {member.name} has gone silent; others get its work.")
        if self.job is not None and not self.over:
            evaluation = self.job.evaluation_due()
            self.fleet.grant(self.job.credit)  # first, so that the learner has data to train on meanwhile
            if evaluation is not None:
                self.fleet.lease(evaluation)

    def status(self) -> control.Status:
        job, run = self.job, self._run
        status = control.Status(run_id=self.run_id, status="waiting", env=run.env, device=str(self._device))
        if job is None:
            return status
        best, latest = job.evaluations.best, job.evaluations.latest
        fields: dict[str, Any] = asdict(job.counters) | job.reports.pace(job.trainer.busy_seconds)
        status.MergeFrom(
            control.Status(
                status="failed" if self.error else "finished" if job.done else "training" if self.fleet.live else "",
                algo=run.algo,
                total_steps=run.steps,
                policy_version=job.publisher.latest.version,
                replay_size=job.trainer.supply.size,
                seconds=job.reports.seconds,
                train_return=job.reports.recent_return(),
                eval_return=latest.score if latest else None,
                best_return=best.score if best else None,
                actors=[member.status() for member in sorted(self.fleet.live.values(), key=lambda x: x.next_env_index)],
                **fields,
            )
        )
        return status

    def _job_for(self, request: control.AdmitRequest) -> Job:
        """The first actor's spaces begin the job, and every later actor's must equal them."""
        try:
            spaces = Spaces.parse(request.spaces_json)
        except MalformedError as error:
            raise UsageError(f"The actor's spaces are malformed: {error}.") from None
        if self.job is None:
            try:
                plan = resolve(self._given | {"algo": self._given.get("algo") or default_algorithm(spaces.actions)})
                job = Job(plan, spaces, self.run_id, self._device, self._folder, self._notices, self.broadcast)
            except UsageError as error:
                self.error = None if request.own_env else error
                raise
            self.job, self._run = job, plan.run
            self.on_start(job)
        if spaces != self.job.spaces:
            raise UsageError(
                f"This actor's env differs from the run's {self._run.env}: {self.job.spaces.difference(spaces)}."
            )
        return self.job

    def _take_chunk(self, job: Job, member: Member, header: data.Header, frames: Sequence[Frame]) -> None:
        try:
            if header.columns > member.envs:
                raise MalformedError(f"it has {header.columns} columns, from an actor with {member.envs} envs")
            chunk = job.read_chunk(frames, header.columns)
        except MalformedError as error:
            self.refuse(member.name, error)
            return
        member.env_steps += job.trainer.add(chunk, header.policy_updates)
        job.reports.add_chunk(header)
        if header.faults:
            fault = printable(header.fault)
            self._notices.now_and_then("fault", f"The env gave NaN or infinity in {fault}. Such steps are left out.")

    def _allot_envs(self, count: int) -> int:
        self._next_env_index += count
        return self._next_env_index - count
