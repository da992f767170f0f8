"""An environment's spaces as plain, ordered data, so that the learner and a loaded policy need no environment."""

import math
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from greenroom.common.record import Record

Array = NDArray[Any]
Arrays = dict[str, Array]

MAX_DEPTH = 8
MAX_LEAVES = 256
MAX_CHOICES = 100_000  # over all the parts of one discrete leaf or action
MAX_LEAF_SIZE = 1 << 24
MAX_FLAT_SIZE = 1 << 20  # over all the leaves that are not images
WIDEST_ACTION_RANGE = 1e5  # a wider range is treated as unbounded

Shape = Annotated[tuple[Annotated[int, Field(ge=1, le=MAX_LEAF_SIZE)], ...], Field(max_length=6)]
DType = Literal["bool", "uint8", "int8", "int16", "int32", "int64", "float32"]
Counts = tuple[Annotated[int, Field(ge=1)], ...]
Starts = tuple[Annotated[int, Field(ge=-(2**62), le=2**62)], ...]


class Leaf(Record):
    """One array of an observation."""

    path: Annotated[tuple[str | int, ...], Field(max_length=MAX_DEPTH)] = ()
    """The keys and indexes that lead to it in a Dict or Tuple."""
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
            _check_choices(self.counts, self.starts, self.size)
        if self.kind == "image" and len(self.shape) != {"none": 2, "stacked": 4}.get(self.channels, 3):
            raise ValueError("an image's shape does not fit its channels")
        return self

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def label(self) -> str:
        """The leaf as its user would write it: `observation['arm'][0]`."""
        return "observation" + "".join(f"[{step!r}]" for step in self.path)

    def in_range(self, values: Array) -> bool:
        """Whether `[..., *shape]` values of a categorical leaf are all among its choices."""
        choices = values.reshape(-1, self.size) - self.starts
        return bool(((choices >= 0) & (choices < self.counts)).all())

    def __str__(self) -> str:
        if self.kind == "image":
            channels = "one channel" if self.channels == "none" else f"channels {self.channels}"
            return f"image {'×'.join(map(str, self.shape))} {self.dtype}, {channels}, 0 to {self.brightest:g}"
        if self.kind == "categorical":
            return _choices_text(self.counts, self.starts)
        return f"{self.kind} {self.shape} {self.dtype}"


class Actions(Record):
    """An action space. Policies and chunks hold actions flat: choices count from 0, and ranges are [-1, 1]."""

    kind: Literal["discrete", "multi_discrete", "box"]
    shape: Shape
    dtype: Annotated[str, Field(pattern=r"^(bool|u?int(8|16|32|64)|float(16|32|64))$")]
    counts: Counts = ()
    starts: Starts = ()
    low: tuple[float | None, ...] = ()
    """None is no bound, because JSON has no infinity."""
    high: tuple[float | None, ...] = ()

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.kind == "discrete" and self.shape:
            raise ValueError("a discrete action is one number")
        if self.kind != "box":
            _check_choices(self.counts, self.starts, self.size)
        elif not len(self.low) == len(self.high) == self.size:
            raise ValueError("it needs two bounds for each element")
        return self

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def choices(self) -> int:
        """The choices of all discrete elements together, which is the width of a mask."""
        return sum(self.counts)

    @property
    def continuous(self) -> int:
        """How many elements are continuous."""
        return len(self.low)

    @property
    def flat_shape(self) -> tuple[int, ...]:
        return () if self.kind == "discrete" else (self.size,)

    def bounds(self, limit: float | None = None) -> tuple[Array, Array]:
        """A box's flat bounds, narrowed to ±`limit`."""
        low = np.array([-np.inf if bound is None else bound for bound in self.low])
        high = np.array([np.inf if bound is None else bound for bound in self.high])
        return (low, high) if limit is None else (np.clip(-limit, low, high), np.clip(limit, low, high))

    def bounded(self, limit: float | None = None) -> Array:
        """Which continuous elements have usable bounds, to which [-1, 1] can be scaled."""
        low, high = self.bounds(limit)
        widest = WIDEST_ACTION_RANGE if limit is None else np.inf
        return high / 2 - low / 2 <= widest / 2

    def working_range(self, limit: float | None = None) -> tuple[Array, Array]:
        """What -1 and 1 stand for: the bounds or, for an unbounded element, the range of width 2 that is nearest 0."""
        low, high = self.bounds(limit)
        bounded = self.bounded(limit)
        middle = np.clip(0.0, low + 1, high - 1)
        return np.where(bounded, low, middle - 1), np.where(bounded, high, middle + 1)

    def __str__(self) -> str:
        if self.kind != "box":
            return _choices_text(self.counts, self.starts)
        low, high = self.bounds()
        return f"box {self.shape} {self.dtype}, {low.min():g} to {high.max():g}"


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

    def difference(self, other: "Spaces") -> str:
        """The first way in which `other` differs from these spaces."""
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


def _check_choices(counts: tuple[int, ...], starts: tuple[int, ...], size: int) -> None:
    if not len(counts) == len(starts) == size:
        raise ValueError("it needs a count and a start for each element")
    if sum(counts) > MAX_CHOICES:
        raise ValueError(f"it has {sum(counts):,} choices, and the limit is {MAX_CHOICES:,}")


def _choices_text(counts: tuple[int, ...], starts: tuple[int, ...]) -> str:
    offset = f" from {', '.join(map(str, starts))}" if any(starts) else ""
    return f"{'×'.join(map(str, counts))} choices{offset}"
