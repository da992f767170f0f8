"""The policy of DDPG and TD3: one action per observation, with noise added to explore."""

import torch
from torch import Tensor

from greenroom.common.policies.base import Policy
from greenroom.common.policies.nn.networks import Network
from greenroom.common.policies.preprocessing import Tensors
from greenroom.common.policies.spec import DeterministicSpec, PolicySpec


class DeterministicPolicy(Policy):
    def __init__(self, spec: PolicySpec, output: DeterministicSpec) -> None:
        super().__init__(spec)
        self.noise = output.noise
        self.network = Network(self.preprocess.shapes, spec.network, spec.spaces.actions.size)

    def choose(
        self, features: Tensor, mask: Tensor | None, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensors]:
        action = self.network.head.forward(features).tanh()
        if generator is not None:
            action = action.add(torch.randn(action.shape, generator=generator), alpha=self.noise).clamp(-1, 1)
        return action, {}
