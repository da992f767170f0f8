"""Operations that the compiler would call a library for, written so that it can fuse them with their neighbours."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten

THIN = 8
"""A matrix product with a side this short is mostly the library's overhead."""
TOO_LONG_TO_UNROLL = 16


def adam(
    parameters: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    _: list[Tensor],
    steps: list[Tensor],
    *,
    lr: Tensor,
    beta1: float,
    beta2: float,
    eps: float,
    grad_scale: Tensor | None = None,
    **unused: object,
) -> None:
    for parameter, gradient, mean, square, step in zip(parameters, gradients, means, squares, steps, strict=True):
        gradient = gradient if grad_scale is None else gradient * grad_scale.reciprocal()
        mean.copy_(mean + (1 - beta1) * (gradient - mean))
        square.copy_(beta2 * square + (1 - beta2) * gradient * gradient)
        size, correction = _once(lr / (1 - beta1 ** step.double())), _once((1 - beta2 ** step.double()).rsqrt())
        parameter.copy_(parameter - size * mean / (square.sqrt() * correction + eps))


def product(left: Tensor, right: Tensor) -> Any:
    """`[..., m, k]` times `[..., k, n]`."""
    rows, inner, columns = *left.shape[-2:], right.shape[-1]
    if inner <= THIN:
        return sum(
            (left[..., k, None] * right[..., k, None, :] for k in range(1, inner)), left[..., :1] * right[..., :1, :]
        )
    if columns <= THIN < rows:
        return torch.stack([(left * right[..., None, :, n]).sum(-1) for n in range(columns)], -1)
    if rows <= THIN < columns:
        return torch.stack([(left[..., m, :, None] * right).sum(-2) for m in range(rows)], -2)
    return NotImplemented


def biased_product(bias: Tensor, left: Tensor, right: Tensor, **scales: float) -> Any:
    """The library would copy the bias into the result first. Added afterwards, it joins the activation's loop."""
    if any(scale != 1 for scale in scales.values()):
        return NotImplemented
    result = product(left, right)
    return bias + ((torch.mm if left.ndim == 2 else torch.bmm)(left, right) if result is NotImplemented else result)


def _once(scalar: Tensor) -> Tensor:
    """The compiler would work a scalar out anew for each element that uses it, unless it is a reduction's result."""
    return scalar.float().expand(TOO_LONG_TO_UNROLL).amax()


REWRITES: dict[Any, Callable[..., Any]] = {
    aten._fused_adam_.tensor_lr: adam,
    aten.mm.default: product,
    aten.bmm.default: product,
    aten.addmm.default: biased_product,
    aten.baddbmm.default: biased_product,
}
