"""A policy for the user's own programs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from greenroom.common.boundary import MASK_KEY, ActionCaster, MismatchError, allows_an_action, read_leaf, read_mask
from greenroom.common.errors import MalformedError, UsageError
from greenroom.common.snapshots import Snapshot
from greenroom.common.spaces import Arrays


class TrainedPolicy:
    """Call it with one raw observation, and it returns the greedy action in the form that the env takes."""

    def __init__(self, snapshot: Snapshot, may_import_env: bool = False) -> None:
        self._info, self._may_import_env = snapshot.info, may_import_env
        try:
            self._module = snapshot.build()
        except MalformedError as error:
            raise UsageError(f"Cannot load the policy: {error}.") from None
        self._spaces = snapshot.info.policy.spaces
        self._cast = ActionCaster(self._spaces.actions)
        self.reset()

    @property
    def version(self) -> int:
        """Rises with every snapshot of its run."""
        return self._info.version

    @property
    def env_steps(self) -> int:
        """The steps that its run had taken."""
        return self._info.env_steps

    def reset(self) -> None:
        """Call at an episode's start. It clears the memory of a recurrent or frame-stacking policy."""
        self._state, self._first = self._module.initial_state(1), True

    @torch.inference_mode()
    def __call__(self, observation: Any, mask: Any = None) -> Any:
        """`mask` says which actions are allowed. One under the observation's `action_mask` key is found unasked."""
        try:
            row = self._row(observation, mask)
        except MismatchError as error:
            raise UsageError(f"The policy cannot act on this: {error}.") from None
        except FloatingPointError as error:
            raise UsageError(f"The policy cannot act on this: {error} holds NaN or infinity.") from None
        tensors = {name: torch.from_numpy(array[None]) for name, array in row.items()}
        action, _, self._state = self._module.forward(tensors, torch.tensor([self._first]), self._state)
        self._first = False
        return self._cast(self._module.scale.forward(action).numpy())[0]

    def __repr__(self) -> str:
        return f"<greenroom policy: {self._info.algo} on {self._info.env}, after {self.env_steps:,} steps>"

    def _row(self, observation: Any, mask: Any) -> Arrays:
        row, actions = {}, self._spaces.actions
        for name, leaf in self._spaces.observations.items():
            row[name] = value = read_leaf(observation, leaf).astype(leaf.dtype)
            if not np.isfinite(value).all():
                raise FloatingPointError(leaf.label)
            if leaf.kind == "categorical" and not leaf.in_range(value):
                raise MismatchError(f"{leaf.label} is {value}, which is not among its {leaf}")
        if mask is None and self._spaces.masked and isinstance(observation, Mapping):
            mask = observation.get(MASK_KEY)
        if mask is not None:
            if actions.kind == "box":
                raise MismatchError("a mask does not apply to continuous actions")
            row["mask"] = read_mask(mask, actions)
            if not allows_an_action(row["mask"], actions):
                raise MismatchError("the mask allows no action")
        return row
