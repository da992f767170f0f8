"""The model of docs/scaling.md: a run's rate from its costs, and the costs from a run with few actors."""

from typing import NamedTuple

from benchmarks.ledger import Row

CREDITS_PER_ACTOR = 2


class Costs(NamedTuple):
    """In seconds, for actors with one env."""

    step: float
    """An actor's, in the env and the policy."""
    chunk: float
    """The learner's, to take in a chunk, grant a credit and send snapshots for it."""
    update: float
    chunk_steps: int
    updates_per_step: float

    @classmethod
    def measured(cls, row: Row, chunk_steps: int, updates_per_step: float) -> "Costs":
        learner, steps = row["learner_time"], row["steps_per_second"]
        return cls(
            step=row["actors"] * (row["actor_time"]["env"] + row["actor_time"]["policy"]) / steps,
            chunk=(learner["ingest"] + learner["other"]) * chunk_steps / steps,
            update=(learner["updates"] + learner["sampling"]) / (updates_per_step * steps),
            chunk_steps=chunk_steps,
            updates_per_step=updates_per_step,
        )

    def actor_rate(self, round_trip_seconds: float) -> float:
        collecting = self.chunk_steps * self.step
        return self.chunk_steps / max(collecting, (collecting + round_trip_seconds) / CREDITS_PER_ACTOR)

    def learner_rate(self) -> float:
        return 1 / (self.updates_per_step * self.update + self.chunk / self.chunk_steps)

    def rate(self, actors: int, round_trip_seconds: float) -> float:
        return min(actors * self.actor_rate(round_trip_seconds), self.learner_rate())
