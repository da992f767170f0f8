"""Replay: ring buffers of rows, and a sampler of the windows that point into them."""

import math

import numpy as np

from greenroom.common.chunks import Layout
from greenroom.common.spaces import Array, Arrays
from greenroom.learner.stores.samplers import make_sampler
from greenroom.learner.windows import Windows

LEAST_PRIORITY = 1e-6
GREATEST_PRIORITY = 1e6  # one NaN or infinity would send every draw to one slot
RECENT_PRIORITY_DECAY = 0.99
INDEX_BYTES_PER_WINDOW = 48
WINDOWS_PER_CALL = 1 << 14


def bytes_per_step(layout: Layout) -> float:
    return (layout.column_bytes() + INDEX_BYTES_PER_WINDOW * layout.windows_per_column) / layout.stride


class Replay:
    """Every column brings the same number of windows, so the rings and the sampler's slots wrap together.

    cpprb's own `next_of`, `stack_compress` and `Nstep` assume a single stream, so the rows are kept outside it.
    Rows are stored as they come, and their windows are indexed in one batch, just before they are needed.
    Without `alpha`, draws are uniform. With `deterministic`, prioritized draws also come from `rng` alone.
    """

    def __init__(
        self,
        layout: Layout,
        capacity_steps: int,
        alpha: float | None,
        rng: np.random.Generator,
        deterministic: bool = False,
    ) -> None:
        self._layout = layout
        self._rng = rng
        self.columns = math.ceil(capacity_steps / layout.stride)
        self._windows = self.columns * layout.windows_per_column
        self._rings = {
            name: np.zeros((self.columns, layout.height(name), *cell.shape), cell.dtype)
            for name, cell in layout.cells().items()
        }
        self._flat = {name: ring.reshape(-1, *ring.shape[2:]) for name, ring in self._rings.items()}
        self._time_major = {name: ring.swapaxes(0, 1) for name, ring in self._rings.items()}
        self._valid = np.zeros(self._windows, bool)  # whether a window has any transition to learn from
        self._steps = np.zeros(self.columns, np.int32)
        self._written = self._indexed = 0  # columns since the start
        self._recent_priority = 1.0
        self._priorities = np.zeros(0 if alpha is None else self._windows, np.float32)  # cpprb does not give them back
        self._sampler = None if alpha is None else make_sampler(self._windows, alpha, rng, deterministic)
        self.size = 0
        """The env steps that it holds."""

    def add(self, chunk: Arrays, policy_updates: int = 0) -> None:
        layout = self._layout
        steps = layout.stride - chunk["last"][layout.acted].sum(0)
        done = 0
        while done < len(steps):  # more than once where the rings wrap
            start = self._written % self.columns
            count = min(len(steps) - done, self.columns - start)
            source, place = slice(done, done + count), slice(start, start + count)
            for name, ring in self._time_major.items():
                ring[:, place] = chunk[name][:, source]
            self.size += sum(steps[source].tolist()) - sum(self._steps[place].tolist())
            self._steps[place] = steps[source]
            self._written += count
            done += count
            waiting = (self._written - self._indexed) * layout.windows_per_column
            if place.stop == self.columns or waiting >= WINDOWS_PER_CALL:
                self._index_new_windows()

    def sample(self, updates: int, batch_size: int, beta: float) -> tuple[Windows, Array]:
        """`[updates, batch_size]` windows from one draw, and their keys for `feedback`."""
        self._index_new_windows()
        layout = self._layout
        written = self._written * layout.windows_per_column
        if self._sampler is None:
            slots = self._rng.integers(min(written, self._windows), size=(updates, batch_size))
            weight = self._valid[slots].astype(np.float32)
        else:  # a draw is stratified and ascending, so each batch takes every `updates`-th entry
            slots, weight = self._sampler.sample(updates * batch_size, beta)
            slots = slots.reshape(batch_size, updates).T.astype(np.int64, order="C")
            weight = weight.reshape(batch_size, updates).T.astype(np.float32, order="C") * self._valid[slots]
            weight /= weight.max(-1, keepdims=True).clip(1e-30)
        weight /= np.count_nonzero(weight, axis=-1, keepdims=True).clip(1)
        filled = min(self._written, self.columns) * layout.rows
        rows = {name: flat[:filled] for name, flat in self._flat.items() if name != "state"}
        state = self._flat["state"][slots] if layout.state_size else None
        keys = slots + (written - 1 - slots) // self._windows * self._windows  # numbered from the first ever written
        return Windows(layout, rows, self._starts(slots), weight, state), keys

    def feedback(self, keys: Array, priorities: Array) -> None:
        """Give sampled windows their absolute errors as priorities, unless they have been overwritten since."""
        if self._sampler is None:
            return
        self._index_new_windows()
        keys, priorities = keys.T.ravel(), priorities.T.ravel()  # ascending, as drawn, which spares the cache
        slots = keys % self._windows
        kept = (keys >= self._written * self._layout.windows_per_column - self._windows) & self._valid[slots]
        kept &= np.isfinite(priorities)
        if kept.any():
            priorities = priorities[kept].clip(LEAST_PRIORITY, GREATEST_PRIORITY)
            self._set_priorities(slots[kept], priorities)
            self._recent_priority = max(RECENT_PRIORITY_DECAY * self._recent_priority, float(priorities.max()))

    def state(self) -> Arrays:
        """The windows' priorities, oldest first, and the one that new windows get."""
        self._index_new_windows()
        written = self._written * self._layout.windows_per_column
        held = np.roll(self._priorities, -written) if written > self._windows else self._priorities[:written].copy()
        return {"priorities": held, "recent_priority": np.array(self._recent_priority)}

    def restore(self, state: Arrays, columns_since: int) -> None:
        """Apply a `state` to the windows that have been added again, the last `columns_since` of which came later."""
        if self._sampler is None:
            return
        self._index_new_windows()
        saved = state["priorities"]
        self._recent_priority = float(state["recent_priority"])
        written = self._written * self._layout.windows_per_column
        first_saved = written - columns_since * self._layout.windows_per_column - len(saved)
        for start in range(max(0, written - self._windows), written, WINDOWS_PER_CALL):
            keys = np.arange(start, min(start + WINDOWS_PER_CALL, written))
            slots = keys % self._windows
            known = (keys >= first_saved) & (keys < first_saved + len(saved))
            priorities = np.full(len(keys), self._recent_priority)
            priorities[known] = saved[keys[known] - first_saved]
            self._set_priorities(slots, np.where(self._valid[slots], priorities, LEAST_PRIORITY))

    def _set_priorities(self, slots: Array, priorities: Array) -> None:
        assert self._sampler is not None
        self._priorities[slots] = priorities
        self._sampler.update(slots, self._priorities[slots])

    def _index_new_windows(self) -> None:
        """They get a recent maximum priority: the all-time one would soon drown everything else."""
        layout = self._layout
        start = self._indexed % self.columns
        stop = start + self._written - self._indexed
        if start == stop:
            return
        self._indexed = self._written
        first_row = layout.history + layout.window.burn_in
        slots = slice(start * layout.windows_per_column, stop * layout.windows_per_column)
        last = self._rings["last"][start:stop, first_row : first_row + layout.stride]
        self._valid[slots] = valid = ~last.reshape(-1, layout.window.period).all(-1)
        if self._sampler is not None:
            self._priorities[slots] = np.where(valid, self._recent_priority, LEAST_PRIORITY)
            self._sampler.add(self._priorities[slots])

    def _starts(self, slots: Array) -> Array:
        layout = self._layout
        column, position = np.divmod(slots, layout.windows_per_column)
        return np.asarray(column * layout.rows + layout.history + position * layout.window.period)
