"""Distributions over actions. Sampling takes its noise as an argument, so that it is a pure function."""

import math
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

FORBIDDEN = -1e9  # finite, so that a probability of zero times its logarithm is zero
HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


def forbid(scores: Tensor, mask: Tensor | None) -> Tensor:
    """Apply an action mask to logits or values, so that no argmax or softmax picks a masked action."""
    return scores if mask is None else torch.where(mask, scores, FORBIDDEN)


def squashed_gaussian(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """`tanh(mean + std × noise)` and its log-probability (Haarnoja et al., 2018, appendix C).

    `[..., A]` each; the log-probability is `[...]`.
    """
    assert mean.shape == log_std.shape == noise.shape
    u = torch.addcmul(mean, log_std.exp(), noise)
    # log(1 - tanh(u)²) = 2 (log 2 + u - softplus(2u)), which stays finite where tanh has rounded to ±1.
    half_log_slope = u - functional.softplus(2 * u)
    constant = torch.addcmul(log_std.new_full((), -HALF_LOG_TWO_PI - 2 * math.log(2)), noise, noise, value=-0.5)
    return u.tanh(), (constant - log_std).sub(half_log_slope, alpha=2).sum(-1)


def unsquashed(action: Tensor) -> Tensor:
    """The inverse of tanh, which stays finite where an action has rounded to ±1."""
    return action.clamp(-1 + 1e-6, 1 - 1e-6).atanh()


def normal_log_prob(mean: Tensor, log_std: Tensor, value: Tensor) -> Tensor:
    z = (value - mean) / log_std.exp()
    return -(0.5 * z.square() + (log_std + HALF_LOG_TWO_PI)).sum(-1)


class Distribution(Protocol):
    def mode(self) -> Tensor: ...

    def sample(self, generator: torch.Generator) -> Tensor: ...

    def log_prob(self, action: Tensor) -> Tensor: ...

    def entropy(self) -> Tensor: ...


class Categorical:
    """One choice, from `[..., choices]` logits."""

    def __init__(self, logits: Tensor) -> None:
        self.log_probs = logits.log_softmax(-1)

    def mode(self) -> Tensor:
        return self.log_probs.argmax(-1)

    def sample(self, generator: torch.Generator) -> Tensor:
        waits = torch.empty_like(self.log_probs).exponential_(generator=generator)
        return (self.log_probs - waits.clamp_min_(1e-30).log_()).argmax(-1)  # the Gumbel-max trick

    def log_prob(self, action: Tensor) -> Tensor:
        return self.log_probs.gather(-1, action.long().unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(-1)


class MultiCategorical:
    """Independent choices, from their logits side by side."""

    def __init__(self, logits: Tensor, counts: tuple[int, ...]) -> None:
        self.parts = [Categorical(part) for part in logits.split_with_sizes(counts, -1)]

    def mode(self) -> Tensor:
        return torch.stack([part.mode() for part in self.parts], -1)

    def sample(self, generator: torch.Generator) -> Tensor:
        return torch.stack([part.sample(generator) for part in self.parts], -1)

    def log_prob(self, action: Tensor) -> Tensor:
        return torch.stack([part.log_prob(x) for part, x in zip(self.parts, action.unbind(-1), strict=True)]).sum(0)

    def entropy(self) -> Tensor:
        return torch.stack([part.entropy() for part in self.parts]).sum(0)


class Mixed:
    """Independent discrete and continuous elements, in one float tensor with the discrete ones first."""

    def __init__(self, discrete: MultiCategorical, continuous: Distribution) -> None:
        self.discrete = discrete
        self.continuous = continuous

    def mode(self) -> Tensor:
        return torch.cat([self.discrete.mode().float(), self.continuous.mode()], -1)

    def sample(self, generator: torch.Generator) -> Tensor:
        return torch.cat([self.discrete.sample(generator).float(), self.continuous.sample(generator)], -1)

    def log_prob(self, action: Tensor) -> Tensor:
        count = len(self.discrete.parts)
        return self.discrete.log_prob(action[..., :count]) + self.continuous.log_prob(action[..., count:])

    def entropy(self) -> Tensor:
        return self.discrete.entropy() + self.continuous.entropy()


class Gaussian:
    """Independent normals with `[..., A]` means and `[A]` log standard deviations."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean, self.log_std = mean, log_std

    def mode(self) -> Tensor:
        return self.mean

    def sample(self, generator: torch.Generator) -> Tensor:
        return torch.addcmul(self.mean, self.log_std.exp(), torch.randn(self.mean.shape, generator=generator))

    def log_prob(self, action: Tensor) -> Tensor:
        return normal_log_prob(self.mean, self.log_std, action)

    def entropy(self) -> Tensor:
        return (self.log_std + (0.5 + HALF_LOG_TWO_PI)).sum().expand(self.mean.shape[:-1])
