"""The policy of the policy-gradient agents: categorical or diagonal Gaussian, and it records its log-probability."""

import math

import torch
from torch import Tensor, nn

from greenroom.common.chunks import Cell
from greenroom.common.distributions import Categorical, Distribution, Gaussian, MultiCategorical, forbid
from greenroom.common.policies.base import Policy
from greenroom.common.policies.nn.networks import Network
from greenroom.common.policies.preprocessing import Tensors
from greenroom.common.policies.spec import PolicySpec, StochasticSpec

LOG_STD_RANGE = (-20.0, 10.0)  # only to keep actions and log-probabilities finite


class StochasticPolicy(Policy):
    """A Gaussian action is recorded as it was sampled, and clipped only on its way to the env."""

    def __init__(self, spec: PolicySpec, output: StochasticSpec) -> None:
        super().__init__(spec)
        self.continuous = spec.spaces.actions.continuous
        self.extras = {"log_prob": Cell()}
        self.network = Network(self.preprocess.shapes, spec.network, self.codec.encoded_size)
        if self.continuous:
            self.log_std = nn.Parameter(torch.full((self.continuous,), math.log(output.initial_std)))

    def distribution(self, features: Tensor, mask: Tensor | None) -> Distribution:
        outputs = self.network.head.forward(features)
        if self.continuous:
            return Gaussian(outputs, self.log_std.clamp(*LOG_STD_RANGE))
        logits = forbid(outputs, mask)
        return Categorical(logits) if self.codec.is_scalar else MultiCategorical(logits, self.codec.counts)

    def choose(
        self, features: Tensor, mask: Tensor | None, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensors]:
        distribution = self.distribution(features, mask)
        if generator is None:
            return distribution.mode(), {}
        action = distribution.sample(generator)
        return action, {"log_prob": distribution.log_prob(action)}
