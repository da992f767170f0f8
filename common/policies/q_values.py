"""Policies that take the action of the highest value."""

import torch
from torch import Tensor

from greenroom.common.policies.base import Policy
from greenroom.common.policies.nn.networks import Network
from greenroom.common.policies.preprocessing import Tensors
from greenroom.common.policies.spec import PolicySpec, QValuesSpec


class QValuesPolicy(Policy):
    """Gives each action a Q-value, logits over a fixed support (C51), or quantiles of its return (QR-DQN)."""

    support: Tensor

    def __init__(self, spec: PolicySpec, output: QValuesSpec) -> None:
        super().__init__(spec)
        self.output = output
        (self.choices,) = spec.spaces.actions.counts
        outputs = (self.choices + output.dueling) * output.atoms
        self.network = Network(self.preprocess.shapes, spec.network, outputs, noise_scale=output.noise_scale)
        self.noise_size = sum(self.network.head.noise_sizes)
        if output.head == "categorical":  # the learner sets it, once it has seen rewards
            self.register_buffer("support", torch.linspace(-1, 1, output.atoms))

    def atoms(self, outputs: Tensor) -> Tensor:
        """The outputs of `network`, or of a copy of it, as `[..., actions, atoms]`."""
        outputs = outputs.view(*outputs.shape[:-1], -1, self.output.atoms)
        if not self.output.dueling:
            return outputs
        value, advantage = outputs.split_with_sizes((1, self.choices), -2)  # Wang et al., 2016, equation 9
        return advantage + (value - advantage.mean(-2, keepdim=True))

    def values(self, atoms: Tensor) -> Tensor:
        """The Q-values: the means of `[..., atoms]` return distributions."""
        if self.output.head == "categorical":
            return atoms.softmax(-1) @ self.support
        return atoms.mean(-1) if self.output.head == "quantile" else atoms.squeeze(-1)

    def greedy(self, atoms: Tensor, mask: Tensor | None) -> Tensor:
        values = self.values(atoms)
        return (values if mask is None else torch.where(mask, values, -torch.inf)).argmax(-1)

    def choose(
        self, features: Tensor, mask: Tensor | None, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensors]:
        noisy = generator is not None and self.noise_size
        noise = torch.randn(len(features), self.noise_size, generator=generator) if noisy else None
        return self.greedy(self.atoms(self.network.head.forward(features, noise)), mask), {}
