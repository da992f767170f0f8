"""The policy-gradient agents' policy: categoricals, a diagonal Gaussian, or both. It records log-probabilities."""

import math

import torch
from torch import Tensor, nn

from greenroom.common.chunks import Cell
from greenroom.common.distributions import Categorical, Distribution, Gaussian, Mixed, MultiCategorical, forbid
from greenroom.common.policies.base import Policy
from greenroom.common.policies.nn.networks import Network
from greenroom.common.policies.preprocessing import Tensors
from greenroom.common.policies.spec import PolicySpec, StochasticSpec

LOG_STD_RANGE = (-20.0, 10.0)  # only to keep actions and log-probabilities finite


class StochasticPolicy(Policy):
    """A Gaussian action is recorded as it was sampled, and clipped only on its way to the env."""

    def __init__(self, spec: PolicySpec, output: StochasticSpec) -> None:
        super().__init__(spec)
        self.extras = {"log_prob": Cell()}
        self.network = Network(self.preprocess.shapes, spec.network, self.codec.encoded_size)
        if self.codec.continuous:
            self.log_std = nn.Parameter(torch.full((self.codec.continuous,), math.log(output.initial_std)))

    def distribution(self, features: Tensor, mask: Tensor | None) -> Distribution:
        outputs = self.network.head.forward(features)
        codec = self.codec
        if not codec.continuous:
            logits = forbid(outputs, mask)
            return Categorical(logits) if codec.is_scalar else MultiCategorical(logits, codec.counts)
        log_std = self.log_std.clamp(*LOG_STD_RANGE)
        if not codec.counts:
            return Gaussian(outputs, log_std)
        logits, mean = outputs.split_with_sizes((sum(codec.counts), codec.continuous), -1)
        return Mixed(MultiCategorical(forbid(logits, mask), codec.counts), Gaussian(mean, log_std))

    def choice_scores(self, features: Tensor, mask: Tensor | None) -> Tensor:
        logits = forbid(self.network.head.forward(features)[..., : sum(self.codec.counts)], mask)
        return torch.cat([part.softmax(-1) for part in logits.split_with_sizes(self.codec.counts, -1)], -1)

    def choose(
        self, features: Tensor, mask: Tensor | None, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensors]:
        distribution = self.distribution(features, mask)
        if generator is None:
            return distribution.mode(), {}
        action = distribution.sample(generator)
        return action, {"log_prob": distribution.log_prob(action)}
