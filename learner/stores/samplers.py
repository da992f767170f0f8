"""Proportional prioritized sampling (Schaul et al., 2016): cpprb's where it is installed, or else a NumPy sum tree."""

from typing import Protocol

import numpy as np

from greenroom.common.spaces import Array

MOST_ROOTS = 4096  # one cumulative sum over this many is quicker than twelve more levels of the tree


class Sampler(Protocol):
    """A ring of slots, each drawn in proportion to `priority ** alpha`. Priorities must be positive and finite."""

    def add(self, priorities: Array) -> None:
        """Fill the next slots, overwriting the oldest when the ring is full. One call must not pass the ring's end."""

    def update(self, slots: Array, priorities: Array) -> None:
        """Change the priorities of slots that have been filled."""

    def sample(self, count: int, beta: float) -> tuple[Array, Array]:
        """Stratified slots in ascending order, and importance weights in proportion to `probability ** -beta`.

        The next call may overwrite both arrays.
        """


def make_sampler(capacity: int, alpha: float, rng: np.random.Generator, deterministic: bool) -> Sampler:
    """cpprb's draws cannot be seeded, and it has no wheels after Python 3.12."""
    if deterministic:
        return SumTree(capacity, alpha, rng)
    try:
        return CpprbSampler(capacity, alpha)
    except ImportError:
        return SumTree(capacity, alpha, rng)


class CpprbSampler:
    def __init__(self, capacity: int, alpha: float) -> None:
        import cpprb

        fields = {"unused": {"dtype": bool}}  # cpprb needs a field, though a slot's number says where its rows are
        self._buffer = cpprb.PrioritizedReplayBuffer(capacity, fields, alpha=alpha, eps=0.0)

    def add(self, priorities: Array) -> None:
        self._buffer.add(unused=np.zeros(len(priorities), bool), priorities=priorities)

    def update(self, slots: Array, priorities: Array) -> None:
        self._buffer.update_priorities(slots, priorities)

    def sample(self, count: int, beta: float) -> tuple[Array, Array]:
        draw = self._buffer.sample(count, beta)
        return draw["indexes"], draw["weights"]


class SumTree:
    """Binary trees side by side, which a whole batch of draws descends one level at a time.

    `_levels[0]` has each slot's `priority ** alpha`, and each later level has the sums of pairs in the one before.
    A sum is always recomputed from its two children, so rounding errors do not build up.
    """

    def __init__(self, capacity: int, alpha: float, rng: np.random.Generator) -> None:
        self._capacity = capacity
        self._alpha = alpha
        self._rng = rng
        self._added = 0
        depth = ((capacity - 1) // MOST_ROOTS).bit_length()
        roots = ((capacity - 1) >> depth) + 1
        self._levels = [np.zeros(roots << (depth - level)) for level in range(depth + 1)]

    def add(self, priorities: Array) -> None:
        slots = self._added % self._capacity + np.arange(len(priorities))
        self._added += len(priorities)
        self.update(slots, priorities)

    def update(self, slots: Array, priorities: Array) -> None:
        self._levels[0][slots] = priorities.astype(np.float64) ** self._alpha
        nodes = slots
        for children, parents in zip(self._levels, self._levels[1:], strict=False):
            nodes = nodes >> 1
            pairs = children.reshape(-1, 2).take(nodes, axis=0)
            parents[nodes] = pairs[:, 0] + pairs[:, 1]

    def sample(self, count: int, beta: float) -> tuple[Array, Array]:
        roots = self._levels[-1]
        ends = roots.cumsum()
        targets = (np.arange(count) + self._rng.random(count)) * (ends[-1] / count)
        nodes = ends[:-1].searchsorted(targets, side="right")
        targets -= ends[nodes] - roots[nodes]
        for level in self._levels[-2::-1]:
            nodes <<= 1
            left = level.take(nodes)
            goes_right = targets >= left
            targets -= left * goes_right
            nodes += goes_right
        slots = np.minimum(nodes, min(self._added, self._capacity) - 1)  # rounding can step past the last filled slot
        masses = self._levels[0].take(slots)
        return slots, (masses.min() / masses) ** beta
