"""Packing rows into chunks."""

from collections.abc import Sequence

import numpy as np

from greenroom.common.chunks import Layout
from greenroom.common.spaces import Arrays


class ChunkWriter:
    """Fills one column per env. Each column has its own current row: the latest, which has not been acted on yet.

    Any subset of the columns can be written or cut. Values have one entry for each of the `columns` given with them.
    """

    def __init__(self, layout: Layout, first_row: Arrays) -> None:
        self._layout = layout
        envs = len(first_row["first"])
        self._rows = {name: np.zeros((layout.rows, envs, *x.shape), x.dtype) for name, x in layout.cells().items()}
        self._current = [layout.overlap - 1] * envs
        # The rows before the first are padding: episodes of no steps, which no loss counts.
        for name, value in first_row.items():
            self._rows[name][: layout.overlap] = value
        self._rows["last"][: layout.overlap - 1] = True

    def amend(self, values: Arrays, columns: Sequence[int]) -> None:
        """Write into the columns' current rows, such as the actions chosen there."""
        rows = [self._current[column] for column in columns]
        is_slice = columns == range(len(rows)) and rows.count(rows[0]) == len(rows)  # the usual case, and much faster
        index = (rows[0], slice(len(rows))) if is_slice else (rows, list(columns))
        for name, value in values.items():
            self._rows[name][index] = value

    def append(self, row: Arrays, columns: Sequence[int]) -> None:
        for column in columns:
            self._current[column] += 1
        self.amend(row, columns)

    def end_episode(self, column: int) -> None:
        self._rows["last"][self._current[column], column] = True

    def is_full(self, column: int) -> bool:
        return self._current[column] == self._layout.rows - 1

    def cut(self, columns: Sequence[int]) -> Arrays:
        """A copy of these full columns, as a chunk. Their last `overlap` rows stay, to begin the next one."""
        layout = self._layout
        for column in columns:
            assert self.is_full(column)
            self._current[column] = layout.overlap - 1
        chosen = slice(len(columns)) if columns == range(len(columns)) else list(columns)
        chunk = {}
        for name, rows in self._rows.items():
            chunk[name] = rows[layout.window_starts if name == "state" else slice(None), chosen].copy()
            rows[: layout.overlap, chosen] = rows[layout.stride :, chosen]
        return chunk
