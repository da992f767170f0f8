"""Replay as a run's store: its capacity, and the batches that it gives."""

import numpy as np

from greenroom.common.chunks import Layout
from greenroom.common.errors import UsageError
from greenroom.common.spaces import Array, Arrays
from greenroom.learner.algorithms.settings import ReplaySettings
from greenroom.learner.stores.replay import Replay, bytes_per_step
from greenroom.learner.stores.store import Draw

DEFAULT_CAPACITY_STEPS = 1_000_000
BATCHES_PER_DRAW = 64  # a draw costs as much as several small updates
BATCHES_PER_PRIORITIZED_DRAW = 16  # since new priorities count only from the next draw
BYTES_PER_DRAW = 32 << 20


class ReplayStore:
    on_policy = False

    def __init__(
        self, settings: ReplaySettings, layout: Layout, capacity: int, rng: np.random.Generator, deterministic: bool
    ) -> None:
        self._settings, self.capacity = settings, capacity
        alpha = settings.priority_alpha if settings.prioritized else None
        self.replay = Replay(layout, capacity, alpha, rng, deterministic)
        self.kept_columns = self.replay.columns
        window_rows = layout.window.burn_in + layout.window.length
        batch_bytes = settings.batch_size * window_rows * layout.frame_stack * layout.column_bytes() // layout.rows
        most = BATCHES_PER_PRIORITIZED_DRAW if settings.prioritized else BATCHES_PER_DRAW
        self._batches_per_draw = min(most, max(1, BYTES_PER_DRAW // batch_bytes))

    @property
    def size(self) -> int:
        return self.replay.size

    def add(self, chunk: Arrays, policy_updates: int) -> None:
        self.replay.add(chunk)

    def sample(self, batches: int, progress: float) -> Draw:
        beta = self._settings.priority_beta + (1 - self._settings.priority_beta) * progress
        windows, keys = self.replay.sample(min(batches, self._batches_per_draw), self._settings.batch_size, beta)
        return Draw(windows, progress, keys)

    def feedback(self, keys: Array, priorities: Array) -> None:
        self.replay.feedback(keys, priorities)

    def state(self) -> Arrays:
        return self.replay.state()

    def restore(self, state: Arrays, columns_since: int) -> None:
        self.replay.restore(state, columns_since)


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
