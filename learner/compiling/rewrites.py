"""Operations that the compiler would call a library for, written so that it can fuse them with their neighbours."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from greenroom.learner.algorithms.torch_private import fused_adam_operator, plain_adam

aten = torch.ops.aten

THIN = 8
"""A matrix product with a side this short is mostly the library's overhead."""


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


def rewrites() -> dict[Any, Callable[..., Any]]:
    return {
        fused_adam_operator(): plain_adam,
        aten.mm.default: product,
        aten.bmm.default: product,
        aten.addmm.default: biased_product,
        aten.baddbmm.default: biased_product,
    }
