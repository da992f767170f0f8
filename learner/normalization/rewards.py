"""Bringing rewards of any size into the range that the agents' defaults suit. Stored and reported rewards stay raw."""

import logging
import math

import numpy as np

from greenroom.common.chunks import Layout
from greenroom.common.snapshots import SnapshotInfo
from greenroom.common.spaces import Array, Arrays
from greenroom.common.system.logs import once, throttled
from greenroom.learner.algorithms.settings import AlgorithmSettings
from greenroom.learner.stores.store import Store
from greenroom.learner.windows import RewardTransform
from greenroom.proto import data_pb2 as data

log = logging.getLogger(__name__)

MANTISSA_BITS, EXPONENTS = 23, 256  # of float32. Each exponent has a bin, and that of 0 is left empty.
USUAL_COUNT = 4.5
"""Rewards of a size are usual once more than this many have been as large, or half of all those that are not 0."""
FORGOTTEN_COUNT = 0.01
OUTLIER_FACTOR, CLIPPED_FACTOR = 3000.0, 30.0
"""A reward over `OUTLIER_FACTOR` times the largest usual one is clipped to `CLIPPED_FACTOR` times that."""
SMALLEST_PEAK, LARGEST_MEAN = 0.25, 16.0
"""Rewards keep their unit while the largest that is no outlier, and their mean size, lie within these."""
LARGEST_SCALED, RESCALE_ABOVE = 8.0, 32.0
"""A new unit makes no reward larger than the first. A reward that exceeds the second brings another."""
OFFSET_SPREADS = 5.0
HOPELESS_OFFSET_SPREADS = 100.0
SHORTEST_MEMORY_STEPS = 20_000
MOST_WAITING, WAITING_SHARE = 1 << 15, 0.05
"""Rewards of known sizes are merged together, up to this many or this share of all, since merging costs per call."""


class RewardScaler:
    """It keeps a histogram of the rewards' sizes, which forgets at the rate at which the store does.

    While all episodes have one length, a constant added to every reward changes no policy's rank. So one that dwarfs
    the rewards' spread before the first update is subtracted, until an episode of another length ends.
    """

    def __init__(self, settings: AlgorithmSettings, layout: Layout, store: Store) -> None:
        self._rows, self._memory_steps = slice(layout.overlap, None), max(store.capacity, SHORTEST_MEMORY_STEPS)
        has_own_units = settings.clip_rewards or getattr(settings, "return_range", None) is not None
        self._centres = settings.scale_rewards and not has_own_units
        self._scales = self._centres and not store.on_policy  # on-policy agents divide by the size of their returns
        self._clips = settings.clip_outlier_rewards and not settings.clip_rewards
        self.unit, self.offset = 1.0, 0.0
        self.outliers = 0
        self._episode_length = 0.0
        """0 until an episode has ended, and -1 once two have differed."""
        self._counts, self._sums = np.zeros(EXPONENTS), np.zeros(EXPONENTS)
        self._waiting: list[tuple[Array, Array]] = []
        self._waiting_rows = self._merged_rows = self._checked_chunks = 0
        self._largest = 0.0
        self._has_begun = False
        self.latest = RewardTransform()
        self._is_stale = True

    def add(self, chunk: Arrays) -> None:
        rewards = chunk["reward"][self._rows]
        self._waiting.append((rewards, chunk["first"][self._rows]))
        self._waiting_rows += rewards.size
        if self._waiting_rows > MOST_WAITING:
            self._merge()

    def add_episodes(self, episodes: data.Episodes) -> None:
        if not episodes.count or self._episode_length < 0:
            return
        length = episodes.length_sum / episodes.count
        self._episode_length = length if length.is_integer() and self._episode_length in (0, length) else -1
        if self._episode_length < 0 and self.offset:
            log.info(f"Episodes now differ in length, so {self.offset:.3g} is no longer subtracted from rewards.")
            self._counts[:] = self._sums[:] = self.offset = 0.0
            self._is_stale = True

    def transform(self) -> RewardTransform:
        """For the next round of updates."""
        unchecked, self._checked_chunks = self._waiting[self._checked_chunks :], len(self._waiting)
        is_due = self._is_stale or self.offset or self._waiting_rows > WAITING_SHARE * self._merged_rows
        if is_due or any(float(np.abs(rewards).max()) > 2 * self._largest for rewards, _ in unchecked):
            self._merge()
        if self._is_stale:
            self._is_stale, self.latest = False, self._fit()
        return self.latest

    def units(self) -> dict[str, float]:
        return {"reward_unit": self.unit, "reward_offset": self.offset}

    def start_from(self, source: SnapshotInfo) -> None:
        """Keep the unit that another run's values were learned in, and choose an offset only if it had one."""
        self.unit = source.reward_unit if self._scales else 1.0
        self._has_begun = not source.reward_offset

    def state(self) -> Arrays:
        """The histogram is rebuilt from the journal."""
        return {"state": np.array([self.unit, self.offset, self._episode_length])}

    def restore(self, state: Arrays, has_trained: bool) -> None:
        self.unit, self.offset, self._episode_length = state.get("state", np.array([1.0, 0, 0])).tolist()
        self._has_begun = has_trained or bool(self.offset)

    def _merge(self) -> None:
        if not self._waiting:
            return
        rewards = np.concatenate([rewards for rewards, _ in self._waiting], None)
        if self.offset or not self._has_begun:
            rewards = rewards[~np.concatenate([first for _, first in self._waiting], None)]
        self._merged_rows += self._waiting_rows
        self._waiting, self._waiting_rows, self._checked_chunks = [], 0, 0
        if not self._has_begun and len(rewards):
            self._has_begun = True
            self._choose_offset(rewards.astype(np.float64))
        sizes = np.abs(rewards - np.float32(self.offset) if self.offset else rewards)
        bins = (sizes.view(np.int32) >> MANTISSA_BITS).astype(np.intp)
        counts, sums = np.bincount(bins, None, EXPONENTS), np.bincount(bins, sizes, EXPONENTS)
        counts[0] = counts[-1] = sums[0] = sums[-1] = 0
        if not counts.any():
            return
        decay = math.exp(-len(rewards) / self._memory_steps)
        self._counts = decay * self._counts + counts
        self._sums = decay * self._sums + sums
        self._is_stale = True
        if self._clips and float(sizes.max()) > OUTLIER_FACTOR * (peak := self._usual_sizes()[0]):
            self.outliers += int(np.count_nonzero(sizes / OUTLIER_FACTOR > peak))
            log.warning(
                f"A reward of size {sizes.max():.3g} is an outlier, where the largest usual one is {peak:.3g}. Unless "
                f"such rewards recur, it is learned from as {CLIPPED_FACTOR * peak:.3g}. See clip_outlier_rewards.",
                extra=throttled("reward outlier"),
            )

    def _choose_offset(self, rewards: Array) -> None:
        median = float(np.median(rewards))
        spread = float(np.sort(np.abs(rewards - median))[: -int(USUAL_COUNT)].sum()) / len(rewards)
        if not self._centres or not 0 < OFFSET_SPREADS * spread < abs(median):
            return
        if self._episode_length >= 0:
            self.offset = median
            log.info(f"Rewards are about {median:.3g} ± {spread:.3g}, so that offset is subtracted for learning.")
        elif HOPELESS_OFFSET_SPREADS * spread < abs(median):
            log.warning(
                f"Rewards are about {median:.3g} ± {spread:.3g} and episodes differ in length, so the agent will learn "
                "little but to lengthen or shorten them. If that is not the task, subtract the offset in the env.",
                extra=once("reward offset"),
            )

    def _usual_sizes(self) -> tuple[float, float]:
        """The largest usual reward's, and the mean of those that are neither 0 nor larger."""
        at_least = self._counts[::-1].cumsum()[::-1]
        top = np.count_nonzero(at_least > min(USUAL_COUNT, at_least[0] / 2))
        return float(self._sums[top - 1] / self._counts[top - 1]), float(
            self._sums[:top].sum() / self._counts[:top].sum()
        )

    def _choose_unit(self, largest: float, mean: float) -> None:
        """A rare goal among small step costs must not become huge, so the largest reward counts from its first time."""

        def suits(unit: float) -> bool:
            return largest >= SMALLEST_PEAK * unit and mean <= LARGEST_MEAN * unit

        if not suits(self.unit) or (self.unit != 1 and largest > RESCALE_ABOVE * self.unit):
            self.unit = 1.0 if suits(1.0) else max(mean, largest / LARGEST_SCALED)
            log.info(
                f"Rewards are divided by {self.unit:.3g} for learning. Returns stay raw.", extra=throttled("unit", 5)
            )

    def _fit(self) -> RewardTransform:
        if not self._counts.any():
            return RewardTransform(self.offset, self.unit)
        peak, mean = self._usual_sizes()
        sizes = self._sums[self._counts > FORGOTTEN_COUNT] / self._counts[self._counts > FORGOTTEN_COUNT]
        self._largest = float(sizes[sizes <= OUTLIER_FACTOR * peak].max(initial=peak))
        if self._scales:
            self._choose_unit(self._largest, mean)
        decile = int(np.searchsorted(self._counts.cumsum(), 0.9 * self._counts.sum()))
        if peak > OUTLIER_FACTOR * (most := self._sums[decile] / self._counts[decile]):
            log.warning(
                f"Rewards of size {peak:.3g} recur, where 90% are up to {most:.3g}, and will decide what is learned. "
                "If they are faults, mend the env or set clip_rewards=true in a new run.",
                extra=once("reward range"),
            )
        if not self._clips:
            return RewardTransform(self.offset, self.unit)
        return RewardTransform(self.offset, self.unit, OUTLIER_FACTOR * peak, CLIPPED_FACTOR * peak)
