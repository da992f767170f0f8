"""An environment's spaces as plain, ordered data, so that the learner and a loaded policy need no environment."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from greenroom.common.record import Record
from greenroom.common.spaces.actions import WIDEST_PLAIN_RANGE, Actions
from greenroom.common.spaces.arrays import (
    MAX_DEPTH,
    MAX_LEAF_SIZE,
    MAX_LEAVES,
    Array,
    Arrays,
    Counts,
    DType,
    Path,
    Shape,
    Starts,
    check_choices,
    choices_text,
    path_label,
)

__all__ = ["MAX_DEPTH", "MAX_LEAVES", "Actions", "Array", "Arrays", "DType", "Leaf", "Path", "Shape", "Spaces"]

MAX_FLAT_SIZE = 1 << 20  # over all the leaves that are not images


class Leaf(Record):
    """One array of an observation."""

    path: Annotated[Path, Field(max_length=MAX_DEPTH)] = ()
    kind: Literal["vector", "image", "categorical", "binary"]
    shape: Shape
    dtype: DType
    counts: Counts = ()
    """Categorical: how many values each element takes."""
    starts: Starts = ()
    """Categorical: each element's smallest value."""
    channels: Literal["none", "first", "last", "stacked"] = "none"
    """Image: where its channel axis is. `stacked` is `[frames, height, width, channels]`."""
    brightest: Annotated[float, Field(gt=0)] = 1.0
    """Image: the value that is scaled to 1."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.size > MAX_LEAF_SIZE:
            raise ValueError(f"it has {self.size:,} elements, and the limit is {MAX_LEAF_SIZE:,}")
        if self.kind == "categorical":
            check_choices(self.counts, self.starts, self.size)
        if self.kind == "image" and len(self.shape) != {"none": 2, "stacked": 4}.get(self.channels, 3):
            raise ValueError("an image's shape does not fit its channels")
        return self

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def label(self) -> str:
        return path_label("observation", self.path)

    def in_range(self, values: Array) -> bool:
        """Whether `[..., *shape]` values of a categorical leaf are all among its choices."""
        choices = values.reshape(-1, self.size) - self.starts
        return bool(((choices >= 0) & (choices < self.counts)).all())

    def __str__(self) -> str:
        if self.kind == "image":
            channels = "one channel" if self.channels == "none" else f"channels {self.channels}"
            return f"image {'×'.join(map(str, self.shape))} {self.dtype}, {channels}, 0 to {self.brightest:g}"
        if self.kind == "categorical":
            return choices_text(self.counts, self.starts)
        return f"{self.kind} {self.shape} {self.dtype}"


class Spaces(Record):
    """An environment's observation and action spaces."""

    leaves: Annotated[tuple[Leaf, ...], Field(min_length=1, max_length=MAX_LEAVES)]
    actions: Actions
    masked: bool = False
    """The env gives an action mask at each step."""

    @model_validator(mode="after")
    def _is_within_limits(self) -> Self:
        flat = sum(sum(leaf.counts) or leaf.size for leaf in self.leaves if leaf.kind != "image")
        for size, limit in ((flat, MAX_FLAT_SIZE), (sum(leaf.size for leaf in self.leaves), MAX_LEAF_SIZE)):
            if size > limit:
                raise ValueError(f"it has {size:,} elements, and the limit is {limit:,}")
        return self

    @property
    def observations(self) -> dict[str, Leaf]:
        """The leaves, by the names of their arrays in a chunk."""
        return {f"obs{index}": leaf for index, leaf in enumerate(self.leaves)}

    @property
    def has_images(self) -> bool:
        return any(leaf.kind == "image" for leaf in self.leaves)

    def without_wide_ranges(self) -> "Spaces":
        return self.model_copy(update={"actions": self.actions.without_wide_ranges()})

    def accepts(self, other: "Spaces") -> bool:
        """Whether a policy or a run with these spaces can act in an env that has the `other`.

        The keys of a Dict may be in another order, and a range that was taken for unbounded stays so.
        """
        same_actions = self.actions.form in (other.actions.form, other.actions.without_wide_ranges().form)
        return same_actions and (self.leaves, self.masked) == (other.leaves, other.masked)

    def difference(self, other: "Spaces") -> str:
        """The first way in which `other` differs from these spaces."""
        if self != other == self.without_wide_ranges():
            return f"its older greenroom takes an action range over {WIDEST_PLAIN_RANGE:,.0f} for unbounded. Upgrade it"
        mine, theirs = self._parts(), other._parts()
        for name in mine | theirs:
            a, b = mine.get(name, "missing"), theirs.get(name, "missing")
            if a != b:
                return f"{name} is {b!r}, not {a!r}" if str(a) == str(b) else f"{name} is {b}, not {a}"
        return "the observation's parts are in another order"

    def _parts(self) -> dict[str, object]:
        parts: dict[str, object] = {leaf.label: leaf for leaf in self.leaves}
        return parts | {"the action": self.actions, "the action mask": "present" if self.masked else "missing"}

    def __str__(self) -> str:
        leaves = "; ".join(f"{leaf.label}: {leaf}" for leaf in self.leaves)
        return f"{leaves}; action: {self.actions}{', masked' if self.masked else ''}"
