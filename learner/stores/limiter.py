"""Rate limiters: when actors may collect, and when updates are due. A limiter reads only how full its store is."""

import math
from collections.abc import Mapping, Sized
from typing import Any, NamedTuple, Protocol

import numpy as np

from greenroom.common.spaces import Arrays
from greenroom.learner.algorithms.settings import ReplaySettings, RolloutSettings
from greenroom.learner.counters import Counters
from greenroom.learner.stores.store import Store

REPLAY_SNAPSHOT_LAG_UPDATES = 15


class Demand(NamedTuple):
    """An actor that could take a credit, and the pool around it."""

    envs: int
    columns_in_flight: int
    pool_envs: int
    share: float
    """Its part of the speed of the actors that are free."""


class Limiter(Protocol):
    def batches_due(self) -> int:
        """How many batches the trainer may sample now."""

    def progress(self) -> float:
        """The fraction of the run that has been trained on."""

    def is_done(self) -> bool:
        """The run's steps are in, and no update is owed for them."""

    def offer(self, demand: Demand, training: bool) -> int:
        """How many columns the actor may collect now."""

    def snapshot_lag_updates(self, demand: Demand) -> int:
        """How many updates old the weights for those columns may be."""

    def useful_actors(self, envs: int) -> int:
        """How many actors with so many envs can hold a credit at once."""

    def state(self) -> Arrays:
        """What a checkpoint keeps."""

    def restore(self, state: Arrays, settings: Mapping[str, Any]) -> None:
        """`settings` are those that the run had then. Called once the counters have been restored."""


class ReplayRatioLimiter:
    """Holds `updates_per_step` from both sides: the learner never runs ahead, and actors only by a band."""

    def __init__(
        self, settings: ReplaySettings, store: Store, stride: int, total_steps: int, counters: Counters
    ) -> None:
        self._ratio, self._warmup_steps = settings.updates_per_step, settings.warmup_steps
        self._store, self._stride, self._total_steps, self._counters = store, stride, total_steps, counters
        self._offset = 0.0
        """Updates due beyond the ratio's, which keeps a resume with another ratio from changing what was owed."""
        self._least_size = max(1, min(settings.warmup_steps, store.capacity // 4))  # to refill, if there is no journal

    def batches_due(self) -> int:
        steps = min(self._counters.env_steps, self._total_steps)
        if self._store.size < (self._least_size if steps < self._total_steps else 1):
            return 0
        return max(
            0, math.floor(self._ratio * (steps - self._warmup_steps) + self._offset + 1e-9) - self._counters.updates
        )

    def progress(self) -> float:
        return min(max(self._trained_steps() / max(1, self._total_steps - self._warmup_steps), 0.0), 1.0)

    def is_done(self) -> bool:
        return self._counters.env_steps >= self._total_steps and not self.batches_due()

    def offer(self, demand: Demand, training: bool) -> int:
        in_flight = demand.columns_in_flight * self._stride
        promised = self._counters.env_steps + in_flight
        columns = min(demand.envs, math.ceil((self._total_steps - promised) / self._stride))
        if columns <= 0 or self._store.size + in_flight < self._least_size:
            return max(0, columns)
        band = min(2 * demand.pool_envs * self._stride, self._widest_band(demand.envs)) + 1 / self._ratio
        lead = promised - self._warmup_steps - self._trained_steps()
        return columns if lead + columns * self._stride <= band else 0

    def snapshot_lag_updates(self, demand: Demand) -> int:
        return REPLAY_SNAPSHOT_LAG_UPDATES

    def useful_actors(self, envs: int) -> int:
        return int(self._widest_band(envs) // (envs * self._stride))

    def state(self) -> Arrays:
        return {"offset": np.array(self._offset)}

    def restore(self, state: Arrays, settings: Mapping[str, Any]) -> None:
        steps = self._counters.env_steps
        before = settings["updates_per_step"] * (steps - settings["warmup_steps"]) + float(state.get("offset", 0))
        if before > 0:
            self._offset = before - self._ratio * (steps - self._warmup_steps)

    def _trained_steps(self) -> float:
        """The steps after the warm-up that the updates so far have paid for."""
        return (self._counters.updates - self._offset) / self._ratio

    def _widest_band(self, envs: int) -> float:
        """Two chunks for every actor keep them all at work, unless that is a large part of a short run."""
        return max(min(self._total_steps / 20, self._store.capacity / 2), 2 * envs * self._stride)


class ColumnQueue(Store, Sized, Protocol):
    """A store whose length is the number of columns that wait in it."""


class RolloutLimiter:
    """Shares each batch of `rollout_envs` columns among the actors that are free, within a bound on policy lag."""

    def __init__(
        self, settings: RolloutSettings, queue: ColumnQueue, stride: int, total_steps: int, counters: Counters
    ) -> None:
        self._batch, self._max_lag = settings.rollout_envs, settings.lag_updates
        self._queue, self._stride, self._total_steps, self._counters = queue, stride, total_steps, counters

    def batches_due(self) -> int:
        return len(self._queue) // self._batch

    def progress(self) -> float:
        return min((self._counters.env_steps - self._queue.size) / self._total_steps, 1.0)

    def is_done(self) -> bool:
        return self._counters.env_steps >= self._total_steps and not len(self._queue)

    def offer(self, demand: Demand, training: bool) -> int:
        # Half of the lag is spent on overlap. The rest is slack for columns that are overtaken by later ones.
        columns = len(self._queue) + demand.columns_in_flight
        room = (1 + self._max_lag // 2 - training) * self._batch - columns
        if self._counters.env_steps + demand.columns_in_flight * self._stride >= self._total_steps:
            room = min(room, -columns % self._batch)  # only to complete the last batch
        return max(0, min(demand.envs, self._batch, math.ceil(room * demand.share - 1e-9)))

    def snapshot_lag_updates(self, demand: Demand) -> int:
        """Among one or two actors a column is seldom overtaken, so half of the slack can save snapshots."""
        return self._max_lag // 4 if demand.columns_in_flight and demand.pool_envs <= 2 * demand.envs else 0

    def useful_actors(self, envs: int) -> int:
        return (1 + self._max_lag // 2) * self._batch  # with one column each

    def state(self) -> Arrays:
        return {}

    def restore(self, state: Arrays, settings: Mapping[str, Any]) -> None:
        """It has no state."""
