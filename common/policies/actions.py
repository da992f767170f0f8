"""The action codec's torch side: between a network's outputs, the flat action that chunks hold, and the env's units."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from greenroom.common.distributions import forbid
from greenroom.common.spaces import Actions


class ActionCodec:
    """Networks see an action `encode`d: a one-hot vector for each discrete element, then the continuous values."""

    def __init__(self, actions: Actions) -> None:
        self.counts = actions.counts
        self.continuous = actions.continuous
        self.is_scalar = not actions.flat_shape
        self.encoded_size = actions.choices + actions.continuous

    def encode(self, action: Tensor) -> Tensor:
        if not self.counts:
            return action.clamp(-1, 1)
        action = action.unsqueeze(-1) if self.is_scalar else action
        parts = action[..., : len(self.counts)].split(1, -1)
        choices = [torch.arange(count, device=action.device) for count in self.counts]
        one_hot = torch.cat([part == x for part, x in zip(parts, choices, strict=True)], -1).float()
        return torch.cat([one_hot, action[..., len(parts) :].clamp(-1, 1)], -1) if self.continuous else one_hot

    def decode(self, encoded: Tensor) -> Tensor:
        """The inverse of `encode`. Given scores in place of one-hot vectors, it takes each element's highest."""
        if self.is_scalar:
            return encoded.argmax(-1)
        if not self.counts:
            return encoded.clamp(-1, 1)
        parts = encoded[..., : sum(self.counts)].split_with_sizes(self.counts, -1)
        choices = torch.stack([part.argmax(-1) for part in parts], -1)
        if not self.continuous:
            return choices
        return torch.cat([choices.float(), encoded[..., -self.continuous :].clamp(-1, 1)], -1)

    def uniform(self, envs: int, mask: Tensor | None, generator: torch.Generator) -> Tensor:
        """A uniformly random action for each env, among those that its mask allows."""
        if not self.continuous:
            return self.decode(forbid(torch.rand(envs, self.encoded_size, generator=generator), mask))
        if mask is not None:
            mask = functional.pad(mask, (0, self.continuous), value=True)
        return self.decode(forbid(torch.empty(envs, self.encoded_size).uniform_(-1, 1, generator=generator), mask))


class ActionScale(nn.Module):
    """From the policy's actions (choices from 0, ranges of [-1, 1]) to the env's units."""

    centre: Tensor
    radius: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, actions: Actions, limit: float | None) -> None:
        super().__init__()
        self.continuous = actions.continuous > 0
        self.has_offset = any(actions.starts)
        if not self.continuous:
            self.register_buffer("centre", torch.tensor(actions.starts), persistent=False)
            return
        low, high = actions.bounds(limit)
        start, end = actions.working_range(limit)
        first = np.array(actions.starts)
        values = {  # those of the discrete elements, if there are any, come first
            "centre": (first, (start + end) / 2),
            "radius": (np.ones_like(first), (end - start) / 2),
            "low": (first, low),
            "high": (first + actions.counts - 1, high),
        }
        for name, parts in values.items():
            self.register_buffer(name, torch.tensor(np.concatenate(parts)).float(), persistent=False)

    def forward(self, action: Tensor) -> Tensor:
        if self.continuous:
            return torch.addcmul(self.centre, self.radius, action).clamp(self.low, self.high)
        return action + self.centre if self.has_offset else action
