"""Reading what a caller hands to a policy: one observation or a batch, as `[B, ...]` arrays."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from greenroom.common.boundary import MASK_KEY, MismatchError, allows_an_action, read_leaf, read_mask
from greenroom.common.spaces import Arrays, Leaf, Spaces


def read_batch(observation: Any, mask: Any, spaces: Spaces) -> tuple[Arrays, bool]:
    """The rows, and whether they came as a batch: a list of observations, or leaves with a leading axis."""
    ends_with_info = isinstance(observation, tuple) and observation and isinstance(observation[-1], dict)
    if ends_with_info and not spaces.leaves[0].path:
        raise MismatchError("it looks like all that reset() or step() returned. Pass only the observation")
    shapes = [_shape(observation, leaf) for leaf in spaces.leaves]
    is_nested_list = isinstance(observation, list) and bool(spaces.leaves[0].path)
    count = None
    if any(shape != leaf.shape for shape, leaf in zip(shapes, spaces.leaves, strict=True)):
        if is_nested_list and observation and all(isinstance(x, Mapping | tuple | list) for x in observation):
            return _from_list(observation, mask, spaces), True
        if shapes[0] and shapes[0][1:] == spaces.leaves[0].shape:
            count = shapes[0][0]
    if count == 0:
        raise MismatchError("the batch is empty")
    return _rows(observation, mask, spaces, count), count is not None


def _shape(observation: Any, leaf: Leaf) -> tuple[int, ...] | None:
    with suppress(LookupError, TypeError, ValueError):
        for step in leaf.path:
            observation = observation[step]
        return tuple(np.shape(observation))
    return None


def _from_list(observations: list[Any], masks: Any, spaces: Spaces) -> Arrays:
    each = _each(masks, len(observations), isinstance(masks, Mapping))
    rows = [_rows(observation, mask, spaces, None) for observation, mask in zip(observations, each, strict=True)]
    if any(row.keys() != rows[0].keys() for row in rows):
        raise MismatchError("only some of the batch have a mask")
    return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}


def _rows(observation: Any, mask: Any, spaces: Spaces, count: int | None) -> Arrays:
    rows = {}
    actions = spaces.actions
    for name, leaf in spaces.observations.items():
        wanted = leaf if count is None else leaf.model_copy(update={"shape": (count, *leaf.shape)})
        rows[name] = values = read_leaf(observation, wanted).astype(leaf.dtype, order="C").reshape(-1, *leaf.shape)
        if not np.isfinite(values).all():
            raise FloatingPointError(leaf.label)
        if leaf.kind == "categorical" and not leaf.in_range(values):
            raise MismatchError(f"{leaf.label} is {values.squeeze()}, which is not among its {leaf}")
    is_by_part = isinstance(mask, Mapping) or (isinstance(mask, tuple) and actions.root.kind == "tuple")
    if mask is None and spaces.masked and isinstance(observation, Mapping):
        mask = observation.get(MASK_KEY)
        is_by_part = isinstance(mask, Mapping | tuple)
    if mask is None and spaces.masked:
        raise MismatchError("it was trained with action masks, so pass mask=, such as info['action_mask']")
    if mask is not None:
        if not actions.counts:
            raise MismatchError("a mask does not apply to continuous actions")
        masks = [mask] if count is None else _each(mask, count, is_by_part)
        rows["mask"] = np.stack([read_mask(x, actions) for x in masks])
        if not allows_an_action(rows["mask"], actions).all():
            raise MismatchError("the mask allows no action")
    return rows


def _each(masks: Any, count: int, is_by_part: bool) -> list[Any]:
    """A mask for each observation, from a sequence of them or from dicts and tuples of arrays with a batch axis."""
    if masks is None:
        return [None] * count
    if is_by_part and isinstance(masks, Mapping):
        # A vector env's info says under `_key` which of its envs gave `key`.
        keys = [key for key in masks if not (isinstance(key, str) and key[:1] == "_" and key[1:] in masks)]
        parts = {key: _each(masks[key], count, True) for key in keys}
        return [{key: part[index] for key, part in parts.items()} for index in range(count)]
    if is_by_part and isinstance(masks, tuple):
        return list(zip(*(_each(part, count, True) for part in masks), strict=True))
    with suppress(TypeError):
        if len(masks) == count:
            return list(masks)
    raise MismatchError(f"a batch of {count} needs {count} masks, one for each observation")
