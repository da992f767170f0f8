"""The one place where an environment's values become arrays, and arrays become its actions."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from greenroom.common.spaces import Actions, Array, Leaf

MASK_KEY = "action_mask"


class MismatchError(ValueError):
    """A value does not fit the space that was declared for it."""


def read_leaf(observation: Any, leaf: Leaf) -> Array:
    """One leaf of a raw observation, in the leaf's shape. It may share memory, and may still need a cast."""
    value = observation
    try:
        for step in leaf.path:
            value = value[step]
    except (KeyError, IndexError, TypeError):
        found = f"keys {list(value)}" if isinstance(value, Mapping) else f"a {type(value).__name__}"
        raise MismatchError(f"{leaf.label} is missing: found {found} in its place") from None
    try:
        array = np.asarray(value)
    except ValueError:
        raise MismatchError(f"{leaf.label} should have shape {leaf.shape}, but is ragged") from None
    if array.shape != leaf.shape:
        if array.size != 1 or leaf.size != 1:
            raise MismatchError(f"{leaf.label} should have shape {leaf.shape}, but has {array.shape}")
        array = array.reshape(leaf.shape)
    if array.dtype.kind not in "biuf":
        raise MismatchError(f"{leaf.label} should hold {leaf.dtype} numbers, but is {value!r:.80}")
    if leaf.dtype != "float32" and array.dtype != leaf.dtype:
        _check_cast(array, leaf)
    return array


def _check_cast(array: Array, leaf: Leaf) -> None:
    if not np.isfinite(array).all():
        raise FloatingPointError(leaf.label)
    if (array.astype(leaf.dtype) != array).any():
        found = f"{array.dtype} values from {array.min():g} to {array.max():g}"
        raise MismatchError(f"{leaf.label} is declared as {leaf.dtype}, which cannot hold its {found}")


def read_mask(mask: Any, actions: Actions) -> Array:
    """A flat mask with one truth value per choice. A MultiDiscrete's may also come as one array per part."""
    parts = mask if isinstance(mask, list | tuple) else [mask]
    flat = np.concatenate([np.ravel(part) for part in parts] or [np.zeros(0)])
    if flat.size != actions.choices or flat.dtype.kind not in "biuf":
        raise MismatchError(f"the action mask should hold {actions.choices} truth values, but is {mask!r:.80}")
    return flat.astype(bool)


def allows_an_action(masks: Array, actions: Actions) -> Array:
    """For each of `[..., choices]` masks, whether every part of the action has a choice left."""
    offsets = np.cumsum((0, *actions.counts[:-1]))
    return np.asarray(np.logical_or.reduceat(masks, offsets, axis=-1).all(axis=-1))


def random_action(actions: Actions, mask: Array | None, rng: np.random.Generator) -> Array:
    """A uniformly random action that the mask allows: flat, in the env's units, as `ActionCaster` takes it."""
    if actions.continuous:
        return rng.uniform(*actions.working_range())
    scores = (1 + rng.random(actions.choices)) * (True if mask is None else mask)
    choices = [part.argmax() for part in np.split(scores, np.cumsum(actions.counts)[:-1])]
    return np.asarray(np.add(choices, actions.starts)).reshape(actions.flat_shape)


class ActionCaster:
    """Gives `[B, ...]` scaled actions the type and shape that the env declared, so that its space contains them."""

    def __init__(self, actions: Actions) -> None:
        self._actions = actions
        self._bounds = actions.bounds()

    def __call__(self, scaled: Array) -> list[Any]:
        """One new action for each env."""
        if scaled.ndim == 1:
            return list(scaled.tolist())
        batch = self.batch(scaled)
        return [batch[index, ...] for index in range(len(batch))]

    def batch(self, scaled: Array) -> Any:
        """The actions with a leading batch axis, as a vector env takes them."""
        actions = self._actions
        if actions.low:
            whole = not actions.dtype.startswith("float")
            scaled = np.clip(np.rint(scaled) if whole else scaled, *self._bounds)  # scaling can round past a bound
        return scaled.astype(actions.dtype if scaled.ndim > 1 else np.int64).reshape(-1, *actions.shape)
