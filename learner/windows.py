"""Windows: what a store hands to an algorithm, and the one place where rows are lined up as transitions."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from greenroom.common.chunks import Layout
from greenroom.common.spaces import Array, Arrays


class Transitions(NamedTuple):
    """`[T, ...]` each. Entry `t` leads from row `t` to row `t + 1`."""

    r_t: Array
    discount_t: Array
    """0 where the episode terminated. A time limit keeps its discount, and bootstraps from the final observation."""
    valid_t: Array
    """False where row `t` ends an episode, so that row `t + 1` has nothing to do with it."""


class RewardTransform(NamedTuple):
    """From the env's rewards to those that are learned from."""

    offset: float = 0.0
    unit: float = 1.0
    outlier_above: float = math.inf
    outlier_size: float = math.inf

    def __call__(self, rewards: Array) -> Array:
        if not self.offset and self.unit == 1 and float(np.abs(rewards).max(initial=0)) <= self.outlier_above:
            return rewards
        centred = rewards.astype(np.float64) - self.offset
        centred = np.where(np.abs(centred) > self.outlier_above, np.copysign(self.outlier_size, centred), centred)
        return (centred / self.unit).astype(np.float32)


@dataclass(frozen=True)
class Windows:
    """Points into a store's rows. An algorithm gathers only what it needs, before the store changes again."""

    layout: Layout
    rows: Arrays
    """All the stored rows, `[N, ...]`, one column after another."""
    starts: Array
    """The index in `rows` of each window's first row: `[updates, B]` from replay, and `[B]` for fresh data."""
    weight: Array
    """Each window's share of its batch's loss. It is 0 for a window with no valid transition to learn from."""
    state: Array | None = None
    """The recurrent state with which the actor reached each window."""
    reward_transform: RewardTransform = RewardTransform()  # noqa: RUF009

    @cached_property
    def index(self) -> Array:
        """The index of every row of every window: `[burn_in + length, *starts.shape]`."""
        window = self.layout.window
        return np.add.outer(np.arange(window.burn_in + window.length), self.starts)

    def take(self, name: str, index: Array) -> Array:
        return self.rows[name].take(index, axis=0)

    def observations(self, index: Array) -> Arrays:
        """What the policy saw at these rows: each leaf, with its frame stack rebuilt, and the mask if there is one."""
        spaces = self.layout.spaces
        frames = index if self.layout.frame_stack == 1 else self._stacks(index)
        seen = {name: self.take(name, frames) for name in spaces.observations}
        return seen | ({"mask": self.take("mask", index)} if spaces.masked else {})

    def transitions(self, gamma: float, clip_rewards: bool = False) -> Transitions:
        """Those after the burn-in."""
        index = self.index[self.layout.window.burn_in :]
        valid_t = ~self.take("last", index[:-1])
        r_t = self.reward_transform(self.take("reward", index[1:])) * valid_t
        discount_t = np.float32(gamma) * ~self.take("terminal", index[1:])
        return Transitions(r_t.clip(-1, 1) if clip_rewards else r_t, discount_t, valid_t)

    def _stacks(self, index: Array) -> Array:
        """`[..., stack]` rows, oldest first, that never reach back past an episode's first."""
        frames = [index]
        for _ in range(self.layout.history):
            frames.append(frames[-1] - ~self.take("first", frames[-1]))
        return np.stack(frames[::-1], -1)
