"""What the collector and evaluation need from a batch of envs, however those are run."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from greenroom.common.spaces import Array, Arrays


class Episode(NamedTuple):
    env: int
    score: float
    length: int
    info: dict[str, float]
    fault: str = ""
    """What went wrong, if that is why it ended."""
    cut: bool = False
    """It was interrupted for another reason, and is left out of the statistics."""


class EnvBatch(Protocol):
    row: Arrays
    """Each env's current row, as `[envs, ...]` arrays that are updated in place. A first row follows each last row."""
    time_limit: int | None

    def start(self, seeds: Sequence[int]) -> None:
        """Begin an episode in as many envs as there are seeds."""

    def advance(self, actions: Array, indexes: Sequence[int]) -> list[Episode]:
        """Move the envs at `indexes` to their next row, env `i` by `actions[i]`, and return the episodes that ended.

        After a fault or a cut the new row is an episode's first, so the caller must mark the row before it as last.
        """

    def truncate(self, index: int) -> Episode:
        """End an env's episode at its current row, as a time limit would."""
