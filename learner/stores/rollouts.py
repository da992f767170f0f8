"""The on-policy store: columns wait in a queue, and each is used once."""

from collections import deque
from typing import NamedTuple

import numpy as np

from greenroom.common.chunks import Layout
from greenroom.common.spaces import Array, Arrays
from greenroom.learner.algorithms.settings import RolloutSettings
from greenroom.learner.counters import Counters
from greenroom.learner.stores.store import Draw
from greenroom.learner.windows import Windows


class _Waiting(NamedTuple):
    policy_updates: int
    chunk: Arrays
    columns: int
    steps: int


class RolloutQueue:
    """Each column is one window. Columns stay in their chunks until they are taken."""

    on_policy = True
    capacity = kept_columns = 0

    def __init__(self, settings: RolloutSettings, layout: Layout, counters: Counters) -> None:
        assert layout.windows_per_column == 1
        self._batch, self._max_lag = settings.rollout_envs, settings.lag_updates
        self._layout, self._counters = layout, counters
        self._chunks: deque[_Waiting] = deque()
        self._columns = self.size = self._evicted_at_updates = 0

    def __len__(self) -> int:
        """The columns that are recent enough to train on."""
        if self._evicted_at_updates != self._counters.updates:
            self._evict()
        return self._columns

    def add(self, chunk: Arrays, policy_updates: int) -> None:
        self._chunks.append(self._entry(chunk, policy_updates))
        self._evict()

    def sample(self, batches: int, progress: float) -> Draw:
        return Draw(self.take(self._batch), progress)

    def feedback(self, keys: Array, priorities: Array) -> None:
        """No window is seen again, so priorities are of no use."""

    def state(self) -> Arrays:
        return {"queued_steps": np.array(self.size)}

    def restore(self, state: Arrays, columns_since: int) -> None:
        self._counters.dropped_steps += int(state["queued_steps"])

    def take(self, count: int) -> Windows:
        """The `count` columns that have waited longest. Each chunk is freed as soon as it has been copied."""
        entries = self._pop(count)
        self._count()
        joined = {name: np.empty((count, len(x), *x.shape[2:]), x.dtype) for name, x in entries[0].chunk.items()}
        end = count
        while entries:
            entry = entries.pop()
            for name, array in joined.items():
                array[end - entry.columns : end] = entry.chunk[name].swapaxes(0, 1)
            end -= entry.columns
        rows = {name: array.reshape(-1, *array.shape[2:]) for name, array in joined.items()}
        starts = self._layout.history + self._layout.rows * np.arange(count)
        state = rows.pop("state", None)
        return Windows(self._layout, rows, starts, np.full(count, 1 / count, np.float32), state)

    def _evict(self) -> None:
        """Drop what too old a policy collected, and what there is no room for."""
        steps = sum(entry.steps for entry in self._chunks)
        updates = self._evicted_at_updates = self._counters.updates
        self._chunks = deque(entry for entry in self._chunks if entry.policy_updates >= updates - self._max_lag)
        self._chunks = deque(self._pop((self._max_lag + 2) * self._batch))
        self._count()
        self._counters.dropped_steps += steps - self.size

    def _pop(self, columns: int) -> list[_Waiting]:
        """Up to so many from the front. A chunk that reaches past them is split."""
        taken = []
        while self._chunks and columns > 0:
            entry = self._chunks.popleft()
            if entry.columns > columns:
                updates, chunk = entry.policy_updates, entry.chunk
                self._chunks.appendleft(self._entry({name: x[:, columns:] for name, x in chunk.items()}, updates))
                entry = self._entry({name: x[:, :columns] for name, x in chunk.items()}, updates)
            taken.append(entry)
            columns -= entry.columns
        return taken

    def _entry(self, chunk: Arrays, policy_updates: int) -> _Waiting:
        return _Waiting(policy_updates, chunk, chunk["last"].shape[1], self._layout.steps(chunk))

    def _count(self) -> None:
        self._columns, self.size = sum(x.columns for x in self._chunks), sum(x.steps for x in self._chunks)
