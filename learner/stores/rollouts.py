"""The store of fresh data: columns wait in line, and each is used once."""

from collections import deque
from typing import NamedTuple

import numpy as np

from greenroom.common.chunks import Layout
from greenroom.common.spaces import Arrays
from greenroom.learner.windows import Windows


class _Waiting(NamedTuple):
    policy_updates: int
    chunk: Arrays
    columns: int
    steps: int


class RolloutQueue:
    """Each column is one window. Columns stay in their chunks until they are taken."""

    def __init__(self, layout: Layout) -> None:
        assert layout.windows_per_column == 1
        self._layout = layout
        self._chunks: deque[_Waiting] = deque()
        self._columns = self.size = 0
        """The env steps that it holds."""

    def __len__(self) -> int:
        return self._columns

    def add(self, chunk: Arrays, policy_updates: int) -> None:
        self._chunks.append(self._entry(chunk, policy_updates))
        self._count()

    def drop(self, before_updates: int, keep_columns: int) -> int:
        """Drop what an older policy collected and what there is no room for. Returns the steps dropped."""
        before = self.size
        self._chunks = deque(entry for entry in self._chunks if entry.policy_updates >= before_updates)
        self._chunks = deque(self._pop(keep_columns))
        self._count()
        return before - self.size

    def take(self, count: int) -> Windows:
        """The `count` columns that have waited longest."""
        chunks = [entry.chunk for entry in self._pop(count)]
        self._count()
        joined = {name: np.concatenate([chunk[name].swapaxes(0, 1) for chunk in chunks]) for name in chunks[0]}
        rows = {name: array.reshape(-1, *array.shape[2:]) for name, array in joined.items()}
        starts = self._layout.history + self._layout.rows * np.arange(count)
        state = rows.pop("state", None)
        return Windows(self._layout, rows, starts, np.full(count, 1 / count, np.float32), state)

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
