"""Dreamer's policy, which acts on the state of a world model."""

from typing import Protocol

import torch
from torch import Tensor

from greenroom.common.distributions import forbid, normal_log_prob, squashed_gaussian, unsquashed
from greenroom.common.policies.base import Decision, Exploration, Policy
from greenroom.common.policies.nn.latents import UNIFORM_MIX, StateSpace, one_hot_sample
from greenroom.common.policies.nn.layers import MLP
from greenroom.common.policies.nn.networks import SMALL_OUTPUT_GAIN
from greenroom.common.policies.preprocessing import Tensors
from greenroom.common.policies.spec import LatentSpec, PolicySpec

STD_RANGE = (0.1, 1.0)
"""The deviation starts midway. Near 1, clipping would drive the mean to a bound, where tanh has no gradient."""


class LatentDistribution(Protocol):
    """A distribution over actions as the model reads them: one-hot choices side by side, or numbers."""

    def sample(self, noise: Tensor | None) -> Tensor:
        """A sample as a function of the noise, or the mode if there is no noise."""

    def log_prob(self, action: Tensor) -> Tensor: ...

    def entropy(self, noise: Tensor) -> Tensor: ...


class Choices:
    """Independent categoricals. The noise is uniform, one number for each of them."""

    def __init__(self, logits: Tensor, counts: tuple[int, ...], mask: Tensor | None) -> None:
        parts = zip(*(forbid(x, mask).split_with_sizes(counts, -1) for x in (logits, logits.detach() * 0)), strict=True)
        self._parts = [torch.lerp(own.softmax(-1), flat.softmax(-1), UNIFORM_MIX) for own, flat in parts]

    def sample(self, noise: Tensor | None) -> Tensor:
        each = [None] * len(self._parts) if noise is None else noise.unbind(-1)
        return torch.cat([one_hot_sample(x.detach(), u) for x, u in zip(self._parts, each, strict=True)], -1)

    def log_prob(self, action: Tensor) -> Tensor:
        return (action * torch.cat(self._parts, -1).clamp_min(1e-8).log()).sum(-1)

    def entropy(self, noise: Tensor) -> Tensor:
        return -self.log_prob(torch.cat(self._parts, -1))


class BoundedGaussian:
    """DreamerV3's: a mean within the unit range, and samples that are clipped only where they are used."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self._mean, self._log_std = mean.tanh(), log_std

    def sample(self, noise: Tensor | None) -> Tensor:
        return self._mean if noise is None else torch.addcmul(self._mean, self._log_std.exp(), noise)

    def log_prob(self, action: Tensor) -> Tensor:
        return normal_log_prob(self._mean, self._log_std, action)

    def entropy(self, noise: Tensor) -> Tensor:
        return 0.5 * noise.shape[-1] - self.log_prob(self._mean)


class TanhGaussian:
    """The first Dreamer's (Hafner et al., 2020), whose samples stay in range and can be differentiated."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self._mean, self._log_std = 5 * (mean / 5).tanh(), log_std

    def sample(self, noise: Tensor | None) -> Tensor:
        return (self._mean if noise is None else torch.addcmul(self._mean, self._log_std.exp(), noise)).tanh()

    def log_prob(self, action: Tensor) -> Tensor:
        return squashed_gaussian(self._mean, self._log_std, (unsquashed(action) - self._mean) / self._log_std.exp())[1]

    def entropy(self, noise: Tensor) -> Tensor:
        """An estimate from one sample."""
        return -squashed_gaussian(self._mean, self._log_std, noise)[1]


class LatentPolicy(Policy):
    """Its memory, `latent`, is the model's state and the last action. Greedy, it takes the mode of the latents too."""

    def __init__(self, spec: PolicySpec, output: LatentSpec) -> None:
        super().__init__(spec)
        self.output = output
        self.actions = spec.spaces.actions
        self.model = StateSpace(self.preprocess.shapes, self.codec.encoded_size, spec.network, output)
        outputs = self.actions.choices + 2 * self.actions.continuous
        self.actor = MLP(self.model.size, spec.network.hidden, spec.network, outputs, SMALL_OUTPUT_GAIN)

    def initial_state(self, envs: int) -> Tensors:
        return super().initial_state(envs) | {"latent": torch.zeros(envs, self.model.size + self.codec.encoded_size)}

    def behaviour(self, state: Tensor, mask: Tensor | None) -> LatentDistribution:
        outputs = self.actor.forward(state)
        if self.actions.counts:
            return Choices(outputs, self.actions.counts, mask)
        mean, spread = outputs.chunk(2, -1)
        std = STD_RANGE[0] + (STD_RANGE[1] - STD_RANGE[0]) * spread.sigmoid()
        return (TanhGaussian if self.output.squashed else BoundedGaussian)(mean, std.log())

    def forward(
        self, observation: Tensors, first: Tensor, state: Tensors, exploration: Exploration | None = None
    ) -> Decision:
        inputs, after = self.inputs(observation, first, state)
        mask = observation.get("mask")
        uniform = None
        noise = None
        if exploration is not None:
            draw = torch.rand if self.actions.counts else torch.randn
            uniform = torch.rand(len(first), self.output.latents, generator=exploration.generator)
            noise = draw(len(first), self.actions.size, generator=exploration.generator)
        before, taken = state["latent"].split_with_sizes((self.model.size, self.codec.encoded_size), -1)
        now, _ = self.model.observe(before, taken, self.model.encoder.forward(inputs), first, uniform)
        action = self.explored(self.codec.decode(self.behaviour(now, mask).sample(noise)), mask, exploration)
        return Decision(action, {}, after | {"latent": torch.cat([now, self.codec.encode(action)], -1)})
