"""A policy for the user's own programs."""

from typing import Any, NamedTuple

import numpy as np
import torch

from greenroom.common.boundary import ActionCaster, MismatchError
from greenroom.common.errors import MalformedError, UsageError
from greenroom.common.policies.base import Policy
from greenroom.common.policies.preprocessing import Tensors
from greenroom.common.snapshots import Snapshot, SnapshotInfo
from greenroom.inference.batches import read_batch


class Built(NamedTuple):
    """A snapshot's description with its built module. Neither changes afterwards."""

    info: SnapshotInfo
    module: Policy
    published_at: float = 0.0

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Built":
        try:
            return cls(snapshot.info, snapshot.build())
        except MalformedError as error:
            raise UsageError(f"Cannot load the policy: {error}.") from None


class TrainedPolicy:
    """Call it with a raw observation or a batch of them, and it returns greedy actions that the env takes."""

    def __init__(self, built: Built, may_import_env: bool = False) -> None:
        self._built = built
        self._may_import_env = may_import_env
        self._spaces = built.info.policy.spaces
        self._cast = ActionCaster(self._spaces.actions)
        self._state: Tensors = {}
        self._first: torch.Tensor | None = None

    @property
    def version(self) -> int:
        """The snapshot's version, which rises with every snapshot of its run."""
        return self._current().info.version

    @property
    def env_steps(self) -> int:
        """The env steps that its run had taken when the snapshot was made."""
        return self._current().info.env_steps

    def reset(self, envs: Any = None) -> None:
        """Call at an episode's start. It clears the memory of a recurrent, latent or frame-stacking policy.

        For a batch, `envs` has a truth value for each env, and only those that are true start anew.
        """
        if envs is None:
            self._state, self._first = {}, None
            return
        starting = np.asarray(envs)
        if starting.dtype != bool or starting.ndim != 1 or (self._first is not None and len(self._first) != len(envs)):
            raise UsageError(f"reset() takes a bool for each env of the batch, not {envs!r:.80}.")
        if self._first is not None:
            self._first = self._first | torch.tensor(starting)

    @torch.inference_mode()
    def __call__(self, observation: Any, mask: Any = None) -> Any:
        """`mask` says which actions are allowed. By default it is the observation's `action_mask` key."""
        try:
            rows, is_batch = read_batch(observation, mask, self._spaces)
        except MismatchError as error:
            raise UsageError(f"The policy cannot act on this: {error}.") from None
        except FloatingPointError as error:
            raise UsageError(f"The policy cannot act on this: {error} holds NaN or infinity.") from None
        module = self._current().module
        count = len(rows["obs0"])
        first = self._first
        state = self._state
        if first is None:
            first, state = torch.ones(count, dtype=torch.bool), module.initial_state(count)
        elif len(first) != count:
            raise UsageError(f"The policy remembers a batch of {len(first)}, and got {count}. Call reset() in between.")
        action, _, state = module.forward({name: torch.from_numpy(x) for name, x in rows.items()}, first, state)
        if state:
            self._state, self._first = state, torch.zeros_like(first)
        scaled = module.scale.forward(action).numpy()
        return self._cast.batch(scaled) if is_batch else self._cast(scaled)[0]

    def __repr__(self) -> str:
        info = self._current().info
        return f"<greenroom policy: {info.algo} on {info.env}, after {info.env_steps:,} steps>"

    def _current(self) -> Built:
        return self._built
