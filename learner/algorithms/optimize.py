"""Moving parameters: one Adam for every algorithm, and targets that follow."""

import copy
from collections.abc import Iterable
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

M = TypeVar("M", bound=nn.Module)


class Adam(nn.Module):
    """Adam (Kingma and Ba, 2015) over torch's fused kernel, for parameters that are already on their device.

    Unlike `torch.optim` it leaves `.grad` alone, so it can be traced, and it spares two seconds of imports.
    """

    steps: Tensor

    def __init__(self, parameters: Iterable[Tensor], max_grad_norm: float | None = None, eps: float = 1e-8) -> None:
        super().__init__()
        self._trained = [parameter for parameter in parameters if parameter.requires_grad]
        self._max_grad_norm, self._eps = max_grad_norm, eps
        self._means = [torch.zeros_like(parameter) for parameter in self._trained]
        self._squares = [torch.zeros_like(parameter) for parameter in self._trained]
        self.register_buffer("steps", torch.zeros((), device=self._trained[0].device))
        for index, (mean, square) in enumerate(zip(self._means, self._squares, strict=True)):
            self.register_buffer(f"mean{index}", mean)
            self.register_buffer(f"square{index}", square)

    def step(self, loss: Tensor, learning_rate: Tensor) -> Tensor:
        """Returns the gradient's norm, before any clipping."""
        # The kernel reads memory in order, whatever the strides say.
        gradients = [x.contiguous() for x in torch.autograd.grad(loss, self._trained, materialize_grads=True)]
        norm: Tensor = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
        divisor = None if self._max_grad_norm is None else (norm / self._max_grad_norm).clamp_min(1.0)
        with torch.no_grad():
            steps = [self.steps.add_(1)] * len(gradients)
            torch._fused_adam_(
                self._trained,
                gradients,
                self._means,
                self._squares,
                [],
                steps,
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
