"""The action codec's torch side: between a network's outputs, the flat action that chunks hold, and the env's units."""

import torch
from torch import Tensor, nn

from greenroom.common.distributions import forbid
from greenroom.common.spaces import Actions


class ActionCodec:
    """Networks see an action `encode`d: a one-hot vector for each choice, or the continuous values."""

    def __init__(self, actions: Actions) -> None:
        self.counts = actions.counts
        self.is_scalar = not actions.flat_shape
        self.encoded_size = actions.choices + actions.continuous

    def encode(self, action: Tensor) -> Tensor:
        if not self.counts:
            return action.clamp(-1, 1)
        parts = zip((action.unsqueeze(-1) if self.is_scalar else action).split(1, -1), self.counts, strict=True)
        return torch.cat([part == torch.arange(count, device=action.device) for part, count in parts], -1).float()

    def decode(self, encoded: Tensor) -> Tensor:
        """The inverse of `encode`. Given scores in place of one-hot vectors, it takes each choice's highest."""
        if self.is_scalar:
            return encoded.argmax(-1)
        if not self.counts:
            return encoded.clamp(-1, 1)
        return torch.stack([part.argmax(-1) for part in encoded.split_with_sizes(self.counts, -1)], -1)

    def uniform(self, envs: int, mask: Tensor | None, generator: torch.Generator) -> Tensor:
        """A uniformly random action for each env, among those that its mask allows."""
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
        (low, high), (start, end) = actions.bounds(limit), actions.working_range(limit)
        values = {"centre": (start + end) / 2, "radius": (end - start) / 2, "low": low, "high": high}
        for name, value in values.items():
            self.register_buffer(name, torch.tensor(value).float(), persistent=False)

    def forward(self, action: Tensor) -> Tensor:
        if self.continuous:
            return torch.addcmul(self.centre, self.radius, action).clamp(self.low, self.high)
        return action + self.centre if self.has_offset else action
