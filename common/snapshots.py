"""Snapshots: a policy's weights with all that is needed to rebuild it. The same bytes are the policy file."""

import copy
import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from pydantic import Field, SerializerFunctionWrapHandler, model_serializer
from torch import nn
from torch.overrides import TorchFunctionMode

from greenroom.common.container import Container
from greenroom.common.errors import MalformedError
from greenroom.common.policies.base import Policy
from greenroom.common.policies.build import build_policy, seeded
from greenroom.common.policies.spec import PolicySpec
from greenroom.common.record import Record
from greenroom.common.spaces import Arrays

_MISFIT = "its weights do not fit the policy that it describes"


class SnapshotInfo(Record):
    """Where a snapshot comes from and what its weights mean."""

    run_id: str
    version: int
    env_steps: int
    updates: int
    algo: str
    env: str
    env_args: dict[str, Any]
    eval_max_steps: int | None
    policy: PolicySpec
    reward_unit: float = Field(default=1.0, gt=0, exclude=True)
    reward_offset: float = Field(default=0.0, exclude=True)
    """Values are learned from `(reward - reward_offset) / reward_unit`."""
    eval_env_args: dict[str, Any] = Field(default_factory=dict)
    wrappers: list[dict[str, Any]] = Field(default_factory=list)
    images: bool | tuple[str, ...] = True

    @model_serializer(mode="wrap")
    def _without_defaults(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """The first release refuses fields that it does not know, so the later ones appear only when they are used."""
        unused = {"eval_env_args": {}, "wrappers": [], "images": True}
        return {key: value for key, value in serialize(self).items() if (key, value) not in unused.items()}


FORMAT = Container("policy", 1, SnapshotInfo)


def state_dict_cpu(module: nn.Module) -> Arrays:
    """A contiguous copy of a module's state, which later updates cannot change."""
    return {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True).numpy()
        for name, tensor in module.state_dict().items()
    }


@dataclass(frozen=True)
class Snapshot:
    info: SnapshotInfo
    weights: Arrays

    def encode(self) -> bytes:
        return FORMAT.pack(self.info, self.weights)

    @classmethod
    def decode(cls, data: bytes) -> "Snapshot":
        return cls(*FORMAT.unpack(data))

    def build(self) -> Policy:
        """A new policy, on the CPU, with these weights."""
        spec = self.info.policy
        limit = _AllocationLimit(8 * sum(x.size for x in self.weights.values()) + 1_000_000)
        with seeded(0), nullcontext() if spec.network.encoder else limit:
            policy = build_policy(spec).requires_grad_(False).eval()
        self.load_into(policy)
        return policy

    def build_like(self, template: Policy) -> Policy:
        """A quicker `build`, which copies the structure of a policy with the same spec."""
        if template.spec.network.encoder:  # the user's module may not be safe to deep-copy
            return self.build()
        replacements: dict[int, Any] = {id(template.spec): template.spec}
        for name, old in self._checked_state(template).items():
            new = torch.from_numpy(self.weights[name]).to(old.dtype)
            replacements[id(old)] = nn.Parameter(new, requires_grad=False) if isinstance(old, nn.Parameter) else new
        return copy.deepcopy(template, replacements)

    def load_into(self, policy: Policy) -> None:
        for name, tensor in self._checked_state(policy).items():
            tensor.detach().numpy()[...] = self.weights[name]

    def _checked_state(self, policy: Policy) -> dict[str, torch.Tensor]:
        state = policy.state_dict(keep_vars=True)
        if {name: x.shape for name, x in state.items()} != {name: x.shape for name, x in self.weights.items()}:
            raise MalformedError(_MISFIT)
        return state


class _AllocationLimit(TorchFunctionMode):
    """Stops a malformed spec from allocating a network far larger than the weights that came with it."""

    def __init__(self, elements: int) -> None:
        super().__init__()
        self._left = elements

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.empty, torch.zeros, torch.ones, torch.full):
            self._left -= math.prod(args if args and isinstance(args[0], int) else args[0])
        elif func is torch.tensor:
            self._left -= len(args[0])
        if self._left < 0:
            raise MalformedError(_MISFIT)
        return func(*args, **(kwargs or {}))
