"""The store of fresh data: columns wait in line, and each is used once."""

from collections import deque

import numpy as np

from greenroom.common.chunks import Layout
from greenroom.common.spaces import Arrays
from greenroom.learner.windows import Windows


class RolloutQueue:
    """Each column is one window."""

    def __init__(self, layout: Layout) -> None:
        assert layout.windows_per_column == 1
        self._layout = layout
        self._columns: deque[tuple[int, int, Arrays]] = deque()  # the policy's updates, the steps, the rows
        self.size = 0
        """The env steps that it holds."""

    def __len__(self) -> int:
        return len(self._columns)

    def add(self, chunk: Arrays, policy_updates: int) -> None:
        for index in range(chunk["last"].shape[1]):
            column = {name: array[:, index] for name, array in chunk.items()}
            steps = self._layout.steps(column)
            self._columns.append((policy_updates, steps, column))
            self.size += steps

    def drop(self, before_updates: int, keep_columns: int) -> int:
        """Drop what an older policy collected and what there is no room for. Returns the steps dropped."""
        self._columns = deque([entry for entry in self._columns if entry[0] >= before_updates][:keep_columns])
        before, self.size = self.size, sum(steps for _, steps, _ in self._columns)
        return before - self.size

    def take(self, count: int) -> Windows:
        """The `count` columns that have waited longest."""
        _, steps, columns = zip(*(self._columns.popleft() for _ in range(count)), strict=True)
        self.size -= sum(steps)
        rows = {name: np.concatenate([column[name] for column in columns]) for name in columns[0]}
        starts = self._layout.history + self._layout.rows * np.arange(count)
        state = rows.pop("state", None)
        return Windows(self._layout, rows, starts, np.full(count, 1 / count, np.float32), state)
