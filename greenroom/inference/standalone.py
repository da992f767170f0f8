"""A policy as one module from named tensors to named tensors, which is the form that is exported."""

from collections.abc import Collection, Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from greenroom.common.boundary import MASK_KEY
from greenroom.common.policies.base import Policy
from greenroom.common.spaces import Array, Path
from greenroom.common.spaces.actions import ActionLeaf, ActionTree
from greenroom.common.spaces.arrays import path_label


class Standalone(nn.Module):
    """The module that is exported: raw observations and the memory in, the env's actions and the next memory out."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy
        self.spaces = policy.spec.spaces
        observations = self.spaces.observations
        names = _names("observation", [leaf.path for leaf in observations.values()])
        self.leaves = dict(zip(observations, names, strict=True))
        self.memory = {
            key: self.leaves[key].replace("observation", "frames", 1) if key in self.leaves else key
            for key in policy.initial_state(1)
        }
        self.masks = self._mask_inputs() if self.spaces.masked else {}
        self.mask_order = self._mask_order()
        inputs = [*self.leaves.values(), *self.masks.values(), *(["first"] if self.memory else [])]
        self.input_names = [*dict.fromkeys(inputs), *self.memory.values()]
        action_names = _names("action", self.spaces.actions.leaves)
        self.output_names = [*action_names, *(f"next_{name}" for name in self.memory.values())]

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        scaled, memory = self.decide(dict(zip(self.input_names, tensors, strict=True)))
        actions = self.spaces.actions
        scaled = scaled.reshape(-1, actions.size)
        return *(_cast(scaled[:, actions.columns[path]], leaf) for path, leaf in actions.leaves.items()), *memory

    def decide(self, named: dict[str, Tensor]) -> tuple[Tensor, list[Tensor]]:
        row = {key: named[name] for key, name in self.leaves.items()}
        if self.masks:
            flat = torch.cat([named[name].reshape(row["obs0"].shape[0], -1).bool() for name in self.masks.values()], 1)
            row["mask"] = flat if self.mask_order is None else flat[:, self.mask_order]
        state = {key: named[name] for key, name in self.memory.items()}
        action, _, after = self.policy.forward(row, named.get("first", row["obs0"]), state)
        return self.policy.scale.forward(action), [after[key] for key in self.memory]

    def _mask_order(self) -> list[int] | None:
        """Where each of the policy's choices is in one flat mask, if the env lists a Dict's keys out of order."""
        actions = self.spaces.actions
        if () not in self.masks:
            return None
        places = dict(_places(actions.root, (), iter(range(actions.choices))))
        order = [place for path in actions.mask_columns for place in places[path]]
        return None if order == sorted(order) else order

    def _mask_inputs(self) -> dict[Path, str]:
        """The input that masks each discrete leaf: the observation's own, or a new one. That under `()` masks all."""
        actions = self.spaces.actions
        own = {(leaf.path, leaf.size): self.leaves[key] for key, leaf in self.spaces.observations.items()}
        if whole := own.get(((MASK_KEY,), actions.choices)):
            return {(): whole}
        names = zip(actions.mask_columns, _names("mask", actions.mask_columns), strict=True)
        return {path: own.get(((MASK_KEY, *path), actions.leaves[path].choices), name) for path, name in names}


def _places(tree: ActionTree, path: Path, counter: Iterator[int]) -> Iterator[tuple[Path, list[int]]]:
    """Numbers the choices of each leaf, in the order in which the env lists them."""
    if isinstance(tree, ActionLeaf):
        yield path, list(islice(counter, tree.choices))
    else:
        for key, part in zip(tree.keys, tree.parts, strict=True):
            yield from _places(part, (*path, key), counter)


def _cast(scaled: Tensor, leaf: ActionLeaf) -> Tensor:
    """`ActionCaster` in torch. It uses float64, which game engines' runtimes lack, only for float64 actions."""
    if leaf.dtype == "float64":  # its bounds may lie between two float32 values
        scaled = scaled.double().clamp(*map(torch.tensor, leaf.bounds()))
    elif leaf.low and not leaf.dtype.startswith("float"):
        scaled = scaled.round().clamp(*(torch.from_numpy(x) for x in _inner_bounds(leaf)))
    return scaled.to(getattr(torch, leaf.batch_dtype)).reshape(-1, *leaf.shape)


def _inner_bounds(leaf: ActionLeaf) -> Iterator[Array]:
    """The bounds in float32, rounded inwards: 2**31 - 1 would round up to a value that int32 cannot hold."""
    for bound, inwards in zip(leaf.bounds(), (np.float32(1), np.float32(-1)), strict=True):
        rounded = bound.astype(np.float32)
        yield np.where(inwards * rounded < inwards * bound, np.nextafter(rounded, inwards * np.inf), rounded)


def _names(root: str, paths: Collection[Path]) -> list[str]:
    """Such as `observation.arm.0`, or `observation['arm'][0]` if two would be the same."""
    dotted = [".".join([root, *map(str, path)]) for path in paths]
    return dotted if len(set(dotted)) == len(dotted) else [path_label(root, path) for path in paths]
