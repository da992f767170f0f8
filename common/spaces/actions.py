"""An action space as a tree of leaves, and the flat form in which policies and chunks hold its actions."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, RootModel, SerializerFunctionWrapHandler, model_serializer, model_validator

from greenroom.common.record import Record
from greenroom.common.spaces.arrays import (
    MAX_DEPTH,
    MAX_LEAVES,
    Array,
    Counts,
    Path,
    Shape,
    Starts,
    check_choices,
    choices_text,
)

WIDEST_PLAIN_RANGE = 1e5
LARGEST_BOUND = 1e18  # a larger one, such as 1e30 or the limit of float32 or int64, stands for infinity
LARGEST_MIXED_CHOICE = 1 << 24  # beside continuous values, choices are held as float32


class ActionLeaf(Record):
    """A Discrete, MultiDiscrete, MultiBinary or Box."""

    kind: Literal["discrete", "multi_discrete", "box"]
    shape: Shape
    dtype: Annotated[str, Field(pattern=r"^(bool|u?int(8|16|32|64)|float(16|32|64))$")]
    counts: Counts = ()
    starts: Starts = ()
    low: tuple[float | None, ...] = ()
    """None is no bound, because JSON has no infinity."""
    high: tuple[float | None, ...] = ()
    wide: bool = False
    """It has a range wider than `WIDEST_PLAIN_RANGE`, which is used whole. The first release took such a range for
    unbounded, and its policies and runs, which lack this field, go on doing so."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.kind == "discrete" and self.shape:
            raise ValueError("a discrete action is one number")
        check_choices(self.counts, self.starts, 0 if self.kind == "box" else self.size)
        if not len(self.low) == len(self.high) == self.size - len(self.counts):
            raise ValueError("it needs two bounds for each continuous element")
        return self

    @model_serializer(mode="wrap")
    def _without_unset_wide(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: x for key, x in serialize(self).items() if key != "wide" or x}

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def choices(self) -> int:
        return sum(self.counts)

    @property
    def batch_dtype(self) -> str:
        """A Discrete's single actions are Python ints."""
        return "int64" if self.kind == "discrete" else self.dtype

    def bounds(self) -> tuple[Array, Array]:
        low = np.array([-np.inf if bound is None else bound for bound in self.low])
        high = np.array([np.inf if bound is None else bound for bound in self.high])
        return low, high

    def bounded(self) -> Array:
        low, high = self.bounds()
        is_finite = np.maximum(-low, high) <= LARGEST_BOUND
        return np.asarray((high / 2 - low / 2 <= WIDEST_PLAIN_RANGE / 2) | (is_finite & self.wide))

    def __str__(self) -> str:
        if self.counts:
            return choices_text(self.counts, self.starts)
        low, high = self.bounds()
        note = " (treated as unbounded)" if np.isfinite([low, high]).all() and not self.bounded().all() else ""
        return f"box {self.shape} {self.dtype}, {low.min():g} to {high.max():g}{note}"


class ActionNode(Record):
    """A Dict or a Tuple."""

    kind: Literal["dict", "tuple"]
    keys: tuple[str | int, ...]
    """In the env's order. A Tuple's are its indexes."""
    parts: tuple["ActionTree", ...]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not len(set(self.keys)) == len(self.keys) == len(self.parts):
            raise ValueError("it needs a different key for each part")
        return self

    @property
    def choices(self) -> int:
        return sum(part.choices for part in self.parts)

    def items(self) -> list[tuple[str | int, "ActionTree"]]:
        """Sorted by key, since two equal Dicts may list their keys in different orders."""
        return sorted(zip(self.keys, self.parts, strict=True), key=lambda item: (isinstance(item[0], str), item[0]))

    def __str__(self) -> str:
        if self.kind == "tuple":
            return f"({'; '.join(map(str, self.parts))})"
        return "{" + "; ".join(f"{key!r}: {part}" for key, part in self.items()) + "}"


ActionTree = Annotated[ActionLeaf | ActionNode, Field(discriminator="kind")]


class Actions(RootModel[ActionTree]):
    """An action space. A flat action holds the elements of the discrete leaves, counted from 0, and then those of the
    continuous leaves, scaled to [-1, 1]. Algorithms see only that form, so nesting makes no difference to them."""

    model_config = ConfigDict(frozen=True)

    @model_validator(mode="after")
    def _is_within_limits(self) -> Self:
        if not 1 <= len(self.leaves) <= MAX_LEAVES:
            raise ValueError(f"it has {len(self.leaves)} parts, and greenroom takes 1 to {MAX_LEAVES}")
        if max(map(len, self.leaves)) > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        check_choices(self.counts, self.starts, len(self.counts))
        if self.kind == "mixed" and max(map(abs, self.starts)) + max(self.counts) > LARGEST_MIXED_CHOICE:
            raise ValueError(f"beside a Box, a discrete part's values must lie within ±{LARGEST_MIXED_CHOICE:,}")
        return self

    @cached_property
    def leaves(self) -> dict[Path, ActionLeaf]:
        """By their paths, in the order of the flat action."""
        return dict(sorted(_leaves(self.root, ()), key=lambda item: not item[1].counts))

    @cached_property
    def kind(self) -> Literal["discrete", "multi_discrete", "box", "mixed"]:
        """That of the flat action: a Dict of Boxes is a `box`, and one of Discretes is `multi_discrete`."""
        if len(self.leaves) == 1:
            return next(iter(self.leaves.values())).kind
        if not self.counts:
            return "box"
        return "mixed" if self.continuous else "multi_discrete"

    @cached_property
    def counts(self) -> tuple[int, ...]:
        """The number of choices of each discrete element."""
        return tuple(count for leaf in self.leaves.values() for count in leaf.counts)

    @cached_property
    def starts(self) -> tuple[int, ...]:
        return tuple(start for leaf in self.leaves.values() for start in leaf.starts)

    @cached_property
    def choices(self) -> int:
        """The choices of all discrete elements together, which is the width of a mask."""
        return sum(self.counts)

    @cached_property
    def continuous(self) -> int:
        """How many elements are continuous."""
        return sum(len(leaf.low) for leaf in self.leaves.values())

    @property
    def size(self) -> int:
        return len(self.counts) + self.continuous

    @property
    def flat_shape(self) -> tuple[int, ...]:
        return () if self.kind == "discrete" else (self.size,)

    @cached_property
    def columns(self) -> dict[Path, slice]:
        """Where each leaf is in a flat action."""
        return _slices({path: leaf.size for path, leaf in self.leaves.items()})

    @cached_property
    def mask_columns(self) -> dict[Path, slice]:
        """Where each discrete leaf's choices are in a flat mask."""
        return _slices({path: leaf.choices for path, leaf in self.leaves.items() if leaf.counts})

    @property
    def form(self) -> Any:
        """The leaves in dicts and tuples, which compare equal whatever the order of their keys."""
        return self.nest(self.leaves)

    def nest(self, values: Mapping[Path, Any]) -> Any:
        """A value for each leaf, in dicts and tuples as the space has them. A leaf without one gets None."""
        return _nest(self.root, (), values)

    def bounds(self, limit: float | None = None) -> tuple[Array, Array]:
        """Those of the continuous elements, narrowed to ±`limit`."""
        low, high = np.concatenate([leaf.bounds() for leaf in self.leaves.values()], -1)
        return (low, high) if limit is None else (np.clip(-limit, low, high), np.clip(limit, low, high))

    def bounded(self, limit: float | None = None) -> Array:
        """Which continuous elements have usable bounds, to which [-1, 1] can be scaled."""
        bounded = np.concatenate([leaf.bounded() for leaf in self.leaves.values()])
        return bounded if limit is None else np.ones_like(bounded)

    def working_range(self, limit: float | None = None) -> tuple[Array, Array]:
        """What -1 and 1 stand for: the bounds or, for an unbounded element, the range of width 2 that is nearest 0."""
        low, high = self.bounds(limit)
        bounded = self.bounded(limit)
        middle = np.clip(0.0, low + 1, high - 1)
        return np.where(bounded, low, middle - 1), np.where(bounded, high, middle + 1)

    def without_wide_ranges(self) -> "Actions":
        """The space as the first release describes it. It had no nested ones."""
        return Actions(self.root.model_copy(update={"wide": False})) if () in self.leaves else self

    def __str__(self) -> str:
        return str(self.root)


def _leaves(tree: ActionTree, path: Path) -> Iterator[tuple[Path, ActionLeaf]]:
    if isinstance(tree, ActionLeaf):
        yield path, tree
    else:
        for key, part in tree.items():
            yield from _leaves(part, (*path, key))


def _nest(tree: ActionTree, path: Path, values: Mapping[Path, Any]) -> Any:
    if isinstance(tree, ActionLeaf):
        return values.get(path)
    parts = {key: _nest(part, (*path, key), values) for key, part in zip(tree.keys, tree.parts, strict=True)}
    return parts if tree.kind == "dict" else tuple(parts.values())


def _slices(widths: dict[Path, int]) -> dict[Path, slice]:
    edges = pairwise(accumulate(widths.values(), initial=0))
    return {path: slice(*edge) for path, edge in zip(widths, edges, strict=True)}
