"""Metrics that several algorithms report."""

from torch import Tensor

from greenroom.common.policies.preprocessing import Tensors


def q_range(q: Tensor) -> Tensors:
    q = q.detach()
    return {"q": q.mean(), "q_min": q.min(), "q_max": q.max()}


def explained_variance(value: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """1 for a perfect value function and 0 for a constant one, under weights that sum to 1. It stops at -1."""
    assert value.shape == target.shape == weight.shape

    def variance(x: Tensor) -> Tensor:
        return ((x - (x * weight).sum()).square() * weight).sum()

    return (1 - variance(target - value.detach()) / (variance(target) + 1e-12)).clamp_min(-1)
