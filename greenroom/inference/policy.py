"""A policy for the user's own programs."""

from typing import Any, NamedTuple

import numpy as np
import torch

from greenroom.arguments import whole_number
from greenroom.common.boundary import ActionCaster, MismatchError
from greenroom.common.errors import MalformedError, UsageError
from greenroom.common.policies.base import Policy
from greenroom.common.policies.preprocessing import Tensors
from greenroom.common.policies.torch_state import default_torch_state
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
            with torch.inference_mode(False), default_torch_state():
                return cls(snapshot.info, snapshot.build())
        except MalformedError as error:
            raise UsageError(f"Cannot load the policy: {error}.") from None


class TrainedPolicy:
    """Call it with a raw observation or a batch of them, and it returns actions that the env takes."""

    def __init__(self, built: Built, may_import_env: bool = False) -> None:
        self._built = built
        self._may_import_env = may_import_env
        self._spaces = built.info.policy.spaces
        self._cast = ActionCaster(self._spaces.actions)
        self._state: Tensors = {}
        self._first: torch.Tensor | None = None
        self._generator = torch.Generator()
        self._generator.seed()

    @property
    def version(self) -> int:
        """The snapshot's version, which rises with every snapshot of its run."""
        return self._current().info.version

    @property
    def env_steps(self) -> int:
        """The env steps that its run had taken when the snapshot was made."""
        return self._current().info.env_steps

    @property
    def module(self) -> Policy:
        """The torch module, in eval mode and without gradients. A followed policy has a new one for each snapshot."""
        return self._current().module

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
            self._first = self._first | torch.from_numpy(starting.copy())

    def __call__(self, observation: Any, mask: Any = None, *, explore: bool = False, seed: int | None = None) -> Any:
        """The greedy action or, with `explore`, a sampled one. A Q agent then acts epsilon-greedily, with 0.05.

        `mask` says which actions are allowed. By default it is the observation's `action_mask` key.
        `seed` restarts the random stream, as in `env.reset(seed=...)`: pass it once, and later calls carry on from it.
        """
        if seed is not None:
            self._generator.manual_seed(whole_number("seed", seed, 0, 2**53))
        module = self.module
        with torch.inference_mode(), default_torch_state():
            rows, first, state, is_batch = self._inputs(module, observation, mask)
            exploration = module.exploration(self._generator) if explore else None
            action, _, state = module.forward(rows, first, state, exploration)
            if state:
                self._state, self._first = state, torch.zeros_like(first)
            scaled = module.scale.forward(action).numpy()
        return self._cast.batch(scaled) if is_batch else self._cast(scaled)[0]

    def scores(self, observation: Any, mask: Any = None) -> Any:
        """A Q agent's Q-values, or another policy's probabilities: an array with an entry for each discrete choice.

        Masked choices get -inf or 0. A Dict or Tuple action gets such an array for each part, and None for a Box.
        The policy's memory does not advance, so these are the scores by which `policy(observation)` would act next.
        """
        actions = self._spaces.actions
        if not actions.counts:
            raise UsageError(
                f"scores() needs discrete actions, and this policy's are continuous: {actions}. "
                "To see how they spread, sample some with policy(observation, explore=True)."
            )
        info, module, _ = self._current()
        with torch.inference_mode(), default_torch_state():
            rows, first, state, is_batch = self._inputs(module, observation, mask)
            features, _ = module.features(rows, first, state)
            scores = module.choice_scores(features, rows.get("mask")).numpy()
        if info.policy.output.family == "q_values":
            scores = scores * np.float32(info.reward_unit)
        scores = scores if is_batch else scores[0]
        return actions.nest({path: scores[..., columns] for path, columns in actions.mask_columns.items()})

    def __repr__(self) -> str:
        info = self._current().info
        return f"<greenroom policy: {info.algo} on {info.env}, after {info.env_steps:,} steps>"

    def _inputs(self, module: Policy, observation: Any, mask: Any) -> tuple[Tensors, torch.Tensor, Tensors, bool]:
        """The arguments of `Policy.forward`, and whether the observation is a batch."""
        try:
            arrays, is_batch = read_batch(observation, mask, self._spaces)
        except MismatchError as error:
            raise UsageError(f"The policy cannot act on this: {error}.") from None
        except FloatingPointError as error:
            raise UsageError(f"The policy cannot act on this: {error} holds NaN or infinity.") from None
        rows = {name: torch.from_numpy(x) for name, x in arrays.items()}
        count = len(arrays["obs0"])
        if self._first is None:
            return rows, torch.ones(count, dtype=torch.bool), module.initial_state(count), is_batch
        if len(self._first) != count:
            remembered = len(self._first)
            raise UsageError(f"The policy remembers a batch of {remembered}, and got {count}. Call reset() in between.")
        return rows, self._first, self._state, is_batch

    def _current(self) -> Built:
        return self._built
