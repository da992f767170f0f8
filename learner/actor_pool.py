"""The actors of a run, and the credits and evaluation that they hold."""

from collections.abc import Callable
from dataclasses import dataclass, field

from greenroom.common.errors import UsageError
from greenroom.common.rpc.protocol import LEASE_SECONDS
from greenroom.learner.stores.limiter import Demand
from greenroom.proto import control_pb2 as control
from greenroom.proto import data_pb2 as data

MAX_ACTORS = 1024
REMEMBERED_ACTORS = 4096


@dataclass
class ActorState:
    id: str
    name: str
    envs: int
    next_env_index: int
    acknowledged: int = 0
    env_steps: int = 0
    env_faults: int = 0
    heard_at: float = 0.0
    credits: list[data.Credit] = field(default_factory=list)
    evaluation: data.EvaluationJob | None = None
    needs_reply: bool = False
    """Its reply has changed since the last one was sent."""

    def reply(self) -> data.Reply:
        return data.Reply(acknowledged=self.acknowledged, credits=self.credits, evaluation=self.evaluation)

    def status(self, now: float) -> control.ActorStatus:
        activity = "evaluating" if self.evaluation else "waiting"
        return control.ActorStatus(
            id=self.id,
            name=self.name,
            envs=self.envs,
            env_steps=self.env_steps,
            activity="collecting" if self.credits else activity,
            silent_seconds=max(0, now - self.heard_at),
            env_faults=self.env_faults,
        )


class ActorPool:
    """Live actors are ordered by when they last got a credit, so that credits go round in turn.

    Absent ones are remembered for a while, so that a chunk which one of them sends again is not counted twice.
    """

    def __init__(self, credits_per_actor: int) -> None:
        self._credits_per_actor = credits_per_actor
        self.live: dict[str, ActorState] = {}
        self.absent: dict[str, ActorState] = {}
        self.lost = 0
        """How often a actor has died or gone silent."""

    def find(self, actor_id: str) -> ActorState | None:
        return self.live.get(actor_id) or self.absent.get(actor_id)

    def renew_lease(self, actor: ActorState, now: float) -> None:
        if actor.id not in self.live:
            if len(self.live) >= MAX_ACTORS:
                raise UsageError(f"The run already has {MAX_ACTORS:,} actors, which is the limit.")
            self.absent.pop(actor.id, None)
            self.live = {actor.id: actor} | self.live
        actor.heard_at = now

    def dismiss(self, actor: ActorState, lost: bool = False) -> None:
        """End its lease: its jobs go to others."""
        self.lost += self.live.pop(actor.id, None) is not None and lost
        actor.credits, actor.evaluation = [], None
        self.absent[actor.id] = actor
        if len(self.absent) > REMEMBERED_ACTORS:
            del self.absent[next(iter(self.absent))]

    def silent(self, now: float) -> list[ActorState]:
        return [actor for actor in self.live.values() if now - actor.heard_at > LEASE_SECONDS]

    def grant(self, offer: Callable[[Demand], data.Credit | None]) -> list[str]:
        """Offer a first credit to every actor before a second to any, and say who got one."""
        actors = list(self.live.values())
        granted: list[str] = []
        in_flight = sum(credit.columns for actor in actors for credit in actor.credits)
        pool_envs = sum(actor.envs for actor in actors)
        for held in range(self._credits_per_actor):
            free = [actor for actor in actors if len(actor.credits) == held and actor.evaluation is None]
            for index, actor in enumerate(free):
                credit = offer(Demand(actor.envs, in_flight, pool_envs, len(free) - index))
                if credit is None:
                    return granted  # so that small actors cannot starve a large one
                credit.sequence = actor.acknowledged + held + 1
                actor.credits.append(credit)
                actor.needs_reply = True
                in_flight += credit.columns
                self.live[actor.id] = self.live.pop(actor.id)
                granted.append(actor.id)
        return granted

    def assign_evaluation(self, job: data.EvaluationJob) -> None:
        """Unless someone holds it, give it to the oldest actor, so that only one builds envs to evaluate in."""
        if self.live and not any(actor.evaluation for actor in self.live.values()):
            actor = min(self.live.values(), key=lambda actor: actor.next_env_index)
            actor.evaluation, actor.needs_reply = job, True

    def withdraw_evaluation(self) -> None:
        for actor in self.live.values():
            if actor.evaluation is not None:
                actor.evaluation, actor.needs_reply = None, True
