"""Packing rows into chunks."""

import numpy as np

from greenroom.common.chunks import Layout
from greenroom.common.spaces import Arrays


class ChunkWriter:
    """Keeps, for each env, the rows that its next column repeats. The latest of them has not been acted on yet."""

    def __init__(self, layout: Layout, first_row: Arrays) -> None:
        self._layout = layout
        self._envs = envs = len(first_row["first"])
        self._rows = {name: np.zeros((layout.rows, envs, *x.shape), x.dtype) for name, x in layout.cells().items()}
        self._current = layout.overlap - 1
        # Before the first row come episodes of no steps, which no loss counts.
        for name, value in first_row.items():
            self._rows[name][: layout.overlap] = value
        self._rows["last"][: self._current] = True

    def amend(self, values: Arrays, columns: int) -> None:
        """Add to the current row what was decided there."""
        for name, value in values.items():
            self._rows[name][self._current, :columns] = value[:columns]

    def end_episode(self, env: int) -> None:
        self._rows["last"][self._current, env] = True

    def append(self, row: Arrays, columns: int) -> None:
        self._current += 1
        if columns < self._envs:
            self.amend(row, columns)
        else:  # the usual case, which needs no slices
            for name, value in row.items():
                self._rows[name][self._current] = value

    def cut(self, columns: int) -> Arrays:
        """The finished chunk of the first `columns` envs, in memory of its own."""
        layout = self._layout
        assert self._current == layout.rows - 1
        chunk = {}
        for name, rows in self._rows.items():
            chunk[name] = rows[layout.window_starts if name == "state" else slice(None), :columns].copy()
            rows[: layout.overlap, :columns] = rows[layout.stride :, :columns]
        self._current = layout.overlap - 1
        return chunk
