"""Chunks: the fixed-shape, time-major arrays in which experience travels.

There is one row per observation, an episode's final one included. A row's `reward` was received on arriving there,
and its `action` was chosen there. A column is one env's rows. Consecutive columns of an env overlap just enough that
every window an algorithm trains on lies inside one of them, so the learner keeps nothing per stream.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Annotated

import numpy as np
from pydantic import Field

from greenroom.common.boundary import allows_an_action
from greenroom.common.errors import MalformedError
from greenroom.common.record import Record
from greenroom.common.spaces import Array, Arrays, DType, Shape, Spaces

Frame = bytes | memoryview

MAX_CHUNK_BYTES = 1 << 28
MAX_COLUMNS = 4096


class Window(Record):
    """The consecutive rows that make one training sample: an n-step transition, a sequence or a rollout."""

    length: Annotated[int, Field(ge=2)]
    """Rows that are learned from: one more than the transitions between them."""
    period: Annotated[int, Field(ge=1)] = 1
    """Rows from one window's start to the next one's."""
    burn_in: Annotated[int, Field(ge=0)] = 0
    """Rows before those, which only warm up a recurrent state."""


class Cell(Record):
    """The shape and type of one array's entry for one env at one row."""

    shape: Shape = ()
    dtype: DType = "float32"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


def observed_cells(spaces: Spaces) -> dict[str, Cell]:
    """The part of a row that comes from the env."""
    cells = {name: Cell(shape=leaf.shape, dtype=leaf.dtype) for name, leaf in spaces.observations.items()}
    if spaces.masked:
        cells["mask"] = Cell(shape=(spaces.actions.choices,), dtype="bool")
    flag = Cell(dtype="bool")
    return cells | {"reward": Cell(), "first": flag, "last": flag, "terminal": flag}


class Layout(Record):
    """The arrays of a run's chunks, agreed when an actor joins."""

    spaces: Spaces
    window: Window
    windows_per_column: Annotated[int, Field(ge=1)]
    extras: dict[str, Cell] = Field(default_factory=dict)
    """What the policy records beside each action."""
    frame_stack: Annotated[int, Field(ge=1)] = 1
    state_size: Annotated[int, Field(ge=0)] = 0
    """The width of the recurrent state, which travels once per window."""

    @property
    def history(self) -> int:
        """Rows before a window's start that its first frame stack reaches back to."""
        return self.frame_stack - 1

    @property
    def stride(self) -> int:
        """Rows that are new in each column."""
        return self.windows_per_column * self.window.period

    @property
    def overlap(self) -> int:
        """Rows that a column repeats from the one before."""
        return self.history + self.window.burn_in + self.window.length - self.window.period

    @property
    def rows(self) -> int:
        return self.overlap + self.stride

    @property
    def window_starts(self) -> slice:
        return slice(self.history, self.history + self.stride, self.window.period)

    @property
    def acted(self) -> slice:
        """The rows that were acted on while this column was collected: each row of a stream is among them once."""
        return slice(self.overlap - 1, self.rows - 1)

    def cells(self) -> dict[str, Cell]:
        """Every array of a chunk, in the order of their frames on the wire."""
        actions = self.spaces.actions
        action = Cell(shape=actions.flat_shape, dtype="float32" if actions.continuous else "int32")
        state = {"state": Cell(shape=(self.state_size,))} if self.state_size else {}
        return observed_cells(self.spaces) | {"action": action} | self.extras | state

    def height(self, name: str) -> int:
        """The length of an array's time axis."""
        return self.windows_per_column if name == "state" else self.rows

    def column_bytes(self) -> int:
        return sum(self.height(name) * cell.nbytes for name, cell in self.cells().items())

    def steps(self, chunk: Arrays) -> int:
        """The env steps that are new in a chunk. Leaving a last row is a reset, not a step."""
        last = chunk["last"][self.acted]
        return last.size - int(np.count_nonzero(last))


class ChunkReader:
    """Turns frames into a chunk, and refuses wrong sizes, non-finite values and inconsistent flags."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._cells = layout.cells()
        self._forms = [
            (name, layout.height(name), layout.height(name) * cell.nbytes, np.dtype(cell.dtype), cell.shape)
            for name, cell in self._cells.items()
        ]
        self._counts = np.array(layout.spaces.actions.counts, np.uint32).squeeze()
        self._categorical = {name: x for name, x in layout.spaces.observations.items() if x.kind == "categorical"}

    def __call__(self, frames: Sequence[Frame], columns: int) -> Arrays:
        """`[rows, columns, ...]` views of the frames."""
        return self.checked(self._views(frames, columns))

    def split(self, body: bytes, columns: int) -> Arrays:
        """A chunk from concatenated frames, as the journal stores them. It has not been `checked` yet."""
        sizes = [columns * column_bytes for _, _, column_bytes, _, _ in self._forms]
        starts = [0, *accumulate(sizes[:-1])]
        return self._views([memoryview(body)[start:end] for start, end in pairwise([*starts, len(body)])], columns)

    def checked(self, chunk: Arrays) -> Arrays:
        """Validate a chunk. On small ones, counting and comparing bytes is several times faster than `any`."""
        for name, cell in self._cells.items():
            array = chunk[name]
            if cell.dtype == "bool" and array.tobytes().translate(None, b"\0\1"):
                raise MalformedError(f"{name} holds values other than 0 and 1")
            if cell.dtype == "float32" and np.count_nonzero(np.isfinite(array)) < array.size:
                raise MalformedError(f"{name} holds NaN or infinity")
        self._check_meaning(chunk)
        return chunk

    def _views(self, frames: Sequence[Frame], columns: int) -> Arrays:
        if len(frames) != len(self._cells):
            raise MalformedError(f"it has {len(frames)} arrays instead of {len(self._cells)}")
        if not 1 <= columns <= MAX_COLUMNS:
            raise MalformedError(f"it has {columns} columns")
        chunk = {}
        for (name, height, column_bytes, dtype, shape), frame in zip(self._forms, frames, strict=True):
            if len(frame) != columns * column_bytes:
                raise MalformedError(f"{name} has {len(frame)} bytes instead of {columns * column_bytes}")
            chunk[name] = np.ndarray((height, columns, *shape), dtype, frame)
        return chunk

    def _are_choices(self, action: Array) -> bool:
        if action.dtype == np.int32:
            return not np.count_nonzero(action.view(np.uint32) >= self._counts)  # which a negative one is too
        choices = action[..., : self._counts.size]
        return bool(((choices >= 0) & (choices < self._counts) & (choices % 1 == 0)).all())

    def _check_meaning(self, chunk: Arrays) -> None:
        actions = self._layout.spaces.actions
        last = chunk["last"]
        if chunk["first"][1:].tobytes() != last[:-1].tobytes() or np.count_nonzero(chunk["terminal"] > last):
            raise MalformedError("its first, last and terminal flags contradict each other")
        if actions.counts and not self._are_choices(chunk["action"]):
            raise MalformedError("an action is not among the env's choices")
        if "mask" in chunk and not allows_an_action(chunk["mask"], actions).all():
            raise MalformedError("a mask allows no action")
        for name, leaf in self._categorical.items():
            if not leaf.in_range(chunk[name]):
                raise MalformedError(f"{leaf.label} is outside its space")
