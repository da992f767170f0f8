"""The actors of a run, and the jobs that they hold."""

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
    has_news: bool = False
    """Its reply has changed since the last one was sent."""

    def reply(self) -> data.Reply:
        return data.Reply(acknowledged=self.acknowledged, credits=self.credits, evaluation=self.evaluation)

    def status(self, now: float) -> control.ActorStatus:
        activity = "collecting" if self.credits else "evaluating" if self.evaluation else "waiting"
        return control.ActorStatus(
            id=self.id,
            name=self.name,
            envs=self.envs,
            env_steps=self.env_steps,
            activity=activity,
            silent_seconds=max(0, now - self.heard_at),
            env_faults=self.env_faults,
        )


class ActorPool:
    """Live members come in the order in which they were last given a credit.

    Absent ones are remembered for a while, so that a chunk which one of them sends again is not counted twice.
    """

    def __init__(self, credits_per_actor: int) -> None:
        self._credits_per_actor = credits_per_actor
        self.live: dict[str, ActorState] = {}
        self.absent: dict[str, ActorState] = {}
        self.lost = 0
        """How often a member has died or gone silent."""

    def find(self, actor_id: str) -> ActorState | None:
        return self.live.get(actor_id) or self.absent.get(actor_id)

    def hear(self, member: ActorState, now: float) -> None:
        """Renew its lease, or begin one."""
        if member.id not in self.live:
            if len(self.live) >= MAX_ACTORS:
                raise UsageError(f"The run already has {MAX_ACTORS:,} actors, which is the limit.")
            self.absent.pop(member.id, None)
            self.live = {member.id: member} | self.live
        member.heard_at = now

    def dismiss(self, member: ActorState, lost: bool = False) -> None:
        """End its lease: its jobs go to others."""
        self.lost += self.live.pop(member.id, None) is not None and lost
        member.credits, member.evaluation = [], None
        self.absent[member.id] = member
        if len(self.absent) > REMEMBERED_ACTORS:
            del self.absent[next(iter(self.absent))]

    def silent(self, now: float) -> list[ActorState]:
        return [member for member in self.live.values() if now - member.heard_at > LEASE_SECONDS]

    def grant(self, offer: Callable[[Demand], data.Credit | None]) -> list[str]:
        """Offer a first credit to every actor before a second to any, and say who got one."""
        members = list(self.live.values())
        granted: list[str] = []
        in_flight = sum(credit.columns for member in members for credit in member.credits)
        fleet_envs = sum(member.envs for member in members)
        for held in range(self._credits_per_actor):
            free = [member for member in members if len(member.credits) == held and member.evaluation is None]
            for index, member in enumerate(free):
                credit = offer(Demand(member.envs, in_flight, fleet_envs, len(free) - index))
                if credit is None:
                    return granted  # so that small actors cannot starve a large one
                credit.sequence = member.acknowledged + held + 1
                member.credits.append(credit)
                member.has_news = True
                in_flight += credit.columns
                self.live[member.id] = self.live.pop(member.id)
                granted.append(member.id)
        return granted

    def lease(self, job: data.EvaluationJob) -> None:
        """Unless someone holds it, give it to the senior actor, so that only one builds envs to evaluate in."""
        if self.live and not any(member.evaluation for member in self.live.values()):
            member = min(self.live.values(), key=lambda member: member.next_env_index)
            member.evaluation, member.has_news = job, True

    def withdraw_evaluation(self) -> None:
        for member in self.live.values():
            if member.evaluation is not None:
                member.evaluation, member.has_news = None, True
