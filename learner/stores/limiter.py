"""The supply of data: a store, with the rule for when actors may add to it and when the algorithm must train on it.

There are two, for replayed and for fresh data. Nothing else in the learner tells them apart.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from greenroom.common.chunks import Layout
from greenroom.common.errors import UsageError
from greenroom.common.spaces import Array, Arrays
from greenroom.learner.algorithms.settings import ReplaySettings, RolloutSettings
from greenroom.learner.counters import Counters
from greenroom.learner.stores.replay import Replay, bytes_per_step
from greenroom.learner.stores.rollouts import RolloutQueue
from greenroom.learner.windows import Windows

DEFAULT_CAPACITY_STEPS = 1_000_000
UPDATES_PER_DRAW = 64  # a draw costs as much as several small updates
UPDATES_PER_PRIORITIZED_DRAW = 16  # since new priorities count only from the next draw
BYTES_PER_DRAW = 32 << 20
REPLAY_SNAPSHOT_LAG_UPDATES = 15


class Demand(NamedTuple):
    """An actor that could take a credit, and the fleet around it."""

    envs: int
    columns_in_flight: int
    fleet_envs: int
    free_actors: int


class Draw(NamedTuple):
    windows: Windows
    progress: float
    """The part of the run that was done before these updates, from 0 to 1."""
    keys: Array | None = None


class Supply(Protocol):
    fresh: bool
    """Data is used once, and nothing about the policy but its updates may change before then."""
    kept_columns: int
    """How many of the latest columns a resume needs."""
    capacity: int
    """In steps; 0 if data is not kept."""

    @property
    def owed_updates(self) -> int:
        """Those that are due for steps already stored."""

    @property
    def size(self) -> int: ...

    @property
    def exhausted(self) -> bool:
        """The run's steps are in, and no update is owed for them."""

    def useful_actors(self, envs: int) -> int:
        """How many actors of this size can hold a credit at once."""

    def offer(self, demand: Demand, training: bool) -> int:
        """How many columns the actor may collect now."""

    def snapshot_lag_updates(self, demand: Demand) -> int:
        """Weights that are no more updates behind will do for those columns, so that no new snapshot is made."""

    def add(self, chunk: Arrays, policy_updates: int) -> None: ...

    def draw(self) -> Draw | None:
        """Data for the updates that are due, if any are."""

    def feedback(self, keys: Array, priorities: Array) -> None: ...

    def state(self) -> Arrays:
        """What a checkpoint keeps."""

    def restore(self, state: Arrays, columns_since: int) -> None:
        """Called after the kept columns have been added again, of which `columns_since` came after the checkpoint."""


class ReplaySupply:
    """Holds `updates_per_step` from both sides: the learner never runs ahead, and actors only by a band."""

    fresh = False

    def __init__(
        self,
        settings: ReplaySettings,
        layout: Layout,
        total_steps: int,
        counters: Counters,
        memory_bytes: int,
        rng: np.random.Generator,
    ) -> None:
        self._settings, self._stride, self._total_steps, self._counters = settings, layout.stride, total_steps, counters
        self.capacity = replay_capacity(settings, layout, total_steps, memory_bytes)
        self.replay = Replay(layout, self.capacity, settings.priority_alpha if settings.prioritized else None, rng)
        self.kept_columns = self.replay.columns
        self._least_size = max(1, min(settings.warmup_steps, self.capacity // 4))  # to refill, if there is no journal
        window_rows = layout.window.burn_in + layout.window.length
        batch_bytes = settings.batch_size * window_rows * layout.frame_stack * layout.column_bytes() // layout.rows
        most = UPDATES_PER_PRIORITIZED_DRAW if settings.prioritized else UPDATES_PER_DRAW
        self._updates_per_draw = min(most, max(1, BYTES_PER_DRAW // batch_bytes))

    @property
    def size(self) -> int:
        return self.replay.size

    @property
    def exhausted(self) -> bool:
        return self._counters.env_steps >= self._total_steps and not (self.owed_updates and self.size)

    @property
    def owed_updates(self) -> int:
        steps = min(self._counters.env_steps, self._total_steps) - self._settings.warmup_steps
        return max(0, math.floor(self._settings.updates_per_step * steps + 1e-9) - self._counters.updates)

    def useful_actors(self, envs: int) -> int:
        return int(self._widest_band(envs) // (envs * self._stride))

    def offer(self, demand: Demand, training: bool) -> int:
        settings, counters = self._settings, self._counters
        promised = counters.env_steps + demand.columns_in_flight * self._stride
        columns = min(demand.envs, math.ceil((self._total_steps - promised) / self._stride))
        if columns <= 0 or self.size + demand.columns_in_flight * self._stride < self._least_size:
            return max(0, columns)
        band = min(2 * demand.fleet_envs * self._stride, self._widest_band(demand.envs)) + 1 / settings.updates_per_step
        lead = promised - settings.warmup_steps - counters.updates / settings.updates_per_step
        return columns if lead + columns * self._stride <= band else 0

    def snapshot_lag_updates(self, demand: Demand) -> int:
        return REPLAY_SNAPSHOT_LAG_UPDATES

    def add(self, chunk: Arrays, policy_updates: int) -> None:
        self.replay.add(chunk)

    def draw(self) -> Draw | None:
        settings, owed = self._settings, self.owed_updates
        if not owed or self.size < (self._least_size if self._counters.env_steps < self._total_steps else 1):
            return None
        progress = self._counters.updates / settings.updates_per_step / (self._total_steps - settings.warmup_steps)
        beta = settings.priority_beta + (1 - settings.priority_beta) * progress
        windows, keys = self.replay.sample(min(owed, self._updates_per_draw), settings.batch_size, beta)
        return Draw(windows, progress, keys)

    def feedback(self, keys: Array, priorities: Array) -> None:
        self.replay.feedback(keys, priorities)

    def state(self) -> Arrays:
        return self.replay.state()

    def restore(self, state: Arrays, columns_since: int) -> None:
        self.replay.restore(state, columns_since)

    def _widest_band(self, envs: int) -> float:
        """Two chunks for every actor keep them all at work, unless that is a large part of a short run."""
        return max(min(self._total_steps / 20, self.capacity / 2), 2 * envs * self._stride)


class RolloutSupply:
    """Shares each batch of `rollout_envs` columns among the actors that are free, within a bound on lag."""

    fresh = True
    kept_columns = owed_updates = capacity = 0

    def __init__(self, settings: RolloutSettings, layout: Layout, total_steps: int, counters: Counters) -> None:
        self._batch, self._max_lag = settings.rollout_envs, settings.lag_updates
        self._stride, self._total_steps, self._counters = layout.stride, total_steps, counters
        self._queue = RolloutQueue(layout)

    @property
    def size(self) -> int:
        return self._queue.size

    @property
    def exhausted(self) -> bool:
        return self._counters.env_steps >= self._total_steps and not self._queue

    def useful_actors(self, envs: int) -> int:
        return (1 + self._max_lag // 2) * self._batch  # with one column each

    def offer(self, demand: Demand, training: bool) -> int:
        # Half of the lag is spent on overlap. The rest is slack for columns that are overtaken by later ones.
        columns = len(self._queue) + demand.columns_in_flight
        room = (1 + self._max_lag // 2 - training) * self._batch - columns
        if self._counters.env_steps + demand.columns_in_flight * self._stride >= self._total_steps:
            room = min(room, -columns % self._batch)  # only to complete the last batch
        return max(0, min(demand.envs, self._batch, math.ceil(room / demand.free_actors)))

    def snapshot_lag_updates(self, demand: Demand) -> int:
        """Among one or two actors a column is seldom overtaken, so half of the slack can save snapshots."""
        return self._max_lag // 4 if demand.columns_in_flight and demand.fleet_envs <= 2 * demand.envs else 0

    def add(self, chunk: Arrays, policy_updates: int) -> None:
        self._queue.add(chunk, policy_updates)
        self._drop_stale()

    def draw(self) -> Draw | None:
        self._drop_stale()
        if len(self._queue) < self._batch:
            return None
        progress = min((self._counters.env_steps - self._queue.size) / self._total_steps, 1.0)
        return Draw(self._queue.take(self._batch), progress)

    def feedback(self, keys: Array, priorities: Array) -> None:
        """Fresh data is not seen again, so its priorities are of no use."""

    def state(self) -> Arrays:
        return {"queued_steps": np.array(self._queue.size)}

    def restore(self, state: Arrays, columns_since: int) -> None:
        self._counters.dropped_steps += int(state["queued_steps"])

    def _drop_stale(self) -> None:
        room = (self._max_lag + 2) * self._batch
        self._counters.dropped_steps += self._queue.drop(self._counters.updates - self._max_lag, room)


def replay_capacity(settings: ReplaySettings, layout: Layout, total_steps: int, memory_bytes: int) -> int:
    """No more than the run can fill, since cpprb's trees take their memory at once."""
    step_bytes = bytes_per_step(layout)
    fits = int(float(f"{0.75 * memory_bytes / step_bytes:.2g}"))
    capacity = settings.replay_capacity or min(DEFAULT_CAPACITY_STEPS, fits * 2 // 3)
    if capacity > fits:
        raise UsageError(
            f"A replay of {capacity:,} steps needs {capacity * step_bytes / 1e9:,.1f} GB, and there is "
            f"{memory_bytes / 1e9:,.1f} GB of memory. replay_capacity={fits} would fit."
        )
    if settings.warmup_steps > capacity:
        raise UsageError(
            f"warmup_steps ({settings.warmup_steps:,}) is more than the replay holds ({capacity:,}). "
            f"Set warmup_steps={capacity} or less."
        )
    return min(capacity, 2 * total_steps + 64 * layout.stride)  # a row for each step, and at worst one for each reset
