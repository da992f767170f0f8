"""Snapshots: a policy's weights with all that is needed to rebuild it. The same bytes are the policy file."""

import json
from dataclasses import dataclass
from typing import Any

import safetensors
import safetensors.numpy
import torch
from torch import nn

from greenroom.common.errors import MalformedError, printable
from greenroom.common.policies.base import Policy
from greenroom.common.policies.build import build_policy, seeded
from greenroom.common.policies.spec import PolicySpec
from greenroom.common.record import Record
from greenroom.common.spaces import Arrays

FORMAT_VERSION = 1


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
        metadata = {"greenroom_policy": str(FORMAT_VERSION), "info": self.info.model_dump_json()}
        return safetensors.numpy.save(self.weights, metadata)

    @classmethod
    def decode(cls, data: bytes) -> "Snapshot":
        try:
            weights = safetensors.numpy.load(data)
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise MalformedError(f"it is cut short or is no safetensors file ({printable(str(error))})") from None
        # The library reads metadata from paths only. It has just checked this header.
        metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")]).get("__metadata__") or {}
        version = metadata.get("greenroom_policy")
        if version is None:
            raise MalformedError("it is a safetensors file that greenroom did not write")
        if version != str(FORMAT_VERSION):
            found = printable(version, 20)
            raise MalformedError(f"it has format {found}, and this greenroom reads {FORMAT_VERSION}: upgrade it")
        return cls(SnapshotInfo.parse(metadata.get("info", "")), weights)

    def build(self) -> Policy:
        """A new policy, on the CPU, with these weights."""
        with seeded(0):
            policy = build_policy(self.info.policy).requires_grad_(False).eval()
        self.load_into(policy)
        return policy

    def load_into(self, policy: Policy) -> None:
        state = policy.state_dict()
        if {name: x.shape for name, x in state.items()} != {name: x.shape for name, x in self.weights.items()}:
            raise MalformedError("its weights do not fit the policy that it describes")
        for name, tensor in state.items():
            tensor.numpy()[...] = self.weights[name]
