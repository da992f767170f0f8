"""Moving parameters: one Adam for every algorithm, and targets that follow."""

import copy
from collections.abc import Iterable
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

M = TypeVar("M", bound=nn.Module)


class Adam(nn.Module):
    """Adam (Kingma and Ba, 2015) over torch's fused kernel, for parameters that are already on their device.

    It moves them into one block of memory, so that a step is one pass over one tensor. Unlike `torch.optim` it leaves
    `.grad` alone, so it can be traced, and it spares two seconds of imports.
    """

    steps: Tensor

    def __init__(self, parameters: Iterable[Tensor], max_grad_norm: float | None = None, eps: float = 1e-8) -> None:
        super().__init__()
        self._trained = [parameter for parameter in parameters if parameter.requires_grad]
        self._max_grad_norm, self._eps = max_grad_norm, eps
        self._values = torch.cat([parameter.detach().flatten() for parameter in self._trained])
        self._means, self._squares = torch.zeros_like(self._values), torch.zeros_like(self._values)
        self.register_buffer("steps", self._values.new_zeros(()))
        sizes = [parameter.numel() for parameter in self._trained]
        parts = zip(*(x.split_with_sizes(sizes) for x in (self._values, self._means, self._squares)), strict=True)
        for index, (parameter, (value, mean, square)) in enumerate(zip(self._trained, parts, strict=True)):
            parameter.data = value.view_as(parameter)
            self.register_buffer(f"mean{index}", mean.view_as(parameter))
            self.register_buffer(f"square{index}", square.view_as(parameter))

    def step(self, loss: Tensor, learning_rate: Tensor) -> Tensor:
        """Returns the gradient's norm, before any clipping."""
        gradient = torch._utils._flatten_dense_tensors(torch.autograd.grad(loss, self._trained, materialize_grads=True))
        norm: Tensor = torch.linalg.vector_norm(gradient)
        divisor = None if self._max_grad_norm is None else (norm / self._max_grad_norm).clamp_min(1.0)
        torch._fused_adam_(
            [self._values],
            [gradient],
            [self._means],
            [self._squares],
            [],
            [self.steps.add_(1)],
            lr=learning_rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=self._eps,
            amsgrad=False,
            maximize=False,
            grad_scale=divisor,
        )
        return norm


class Target(nn.Module, Generic[M]):
    """A copy of a module that gets no gradient and trails behind it."""

    def __init__(self, online: M) -> None:
        super().__init__()
        self.module: M = copy.deepcopy(online).requires_grad_(False)
        self._own: list[Tensor] = list(self.module.parameters())
        self._online: list[Tensor] = list(online.parameters())
        self._online_state = online.state_dict

    def catch_up(self) -> None:
        """Become an exact copy, buffers included."""
        self.module.load_state_dict(self._online_state())

    @torch.no_grad()
    def follow(self, tau: float | Tensor) -> None:
        """Move the part `tau` of the way: 1 is a hard copy."""
        if isinstance(tau, Tensor):
            torch._foreach_lerp_(self._own, self._online, [tau] * len(self._own))
        else:
            torch._foreach_lerp_(self._own, self._online, tau)
