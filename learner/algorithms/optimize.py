"""The optimiser that every algorithm uses, and target networks."""

import copy
from collections.abc import Iterable
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from greenroom.learner.algorithms.torch_private import kernels

M = TypeVar("M", bound=nn.Module)

ALIGNMENT_BYTES = 16  # cuBLASLt is reported to fault on operands that are less aligned


class Adam(nn.Module):
    """Adam (Kingma and Ba, 2015) over torch's fused kernel, for parameters that are already on their device.

    It moves them into one block of memory, so that a step is one pass over one tensor. Unlike `torch.optim` it leaves
    `.grad` alone, so it can be traced, and it spares two seconds of imports. A parameter that is later moved out of the
    block, by another `Adam` or by an RNN's `flatten_parameters()`, is copied in before each step and out after it.
    """

    steps: Tensor

    def __init__(self, parameters: Iterable[Tensor], max_grad_norm: float | None = None, eps: float = 1e-8) -> None:
        super().__init__()
        self._trained = [parameter for parameter in parameters if parameter.requires_grad]
        self._max_grad_norm = max_grad_norm
        self._eps = eps
        first = self._trained[0]
        self._kernels = kernels(first.device)
        gaps = [-x.numel() % (ALIGNMENT_BYTES // first.element_size()) for x in self._trained[:-1]] + [0]
        self._padding = [(index + 1, first.new_zeros(gap)) for index, gap in enumerate(gaps) if gap]
        self._values = self._flat([x.detach() for x in self._trained]).clone()  # a lone tensor would be a view
        self._means = torch.zeros_like(self._values)
        self._squares = torch.zeros_like(self._values)
        self.register_buffer("steps", first.new_zeros(()))
        self.register_buffer("block", self._values, persistent=False)  # so that a trace takes it for state
        self._slots: list[tuple[Tensor, Tensor, int]] = []
        start = 0
        for index, (parameter, gap) in enumerate(zip(self._trained, gaps, strict=True)):
            place = slice(start, start + parameter.numel())
            parameter.data = slot = self._values[place].view_as(parameter)
            self._slots.append((parameter, slot, slot.data_ptr()))
            self.register_buffer(f"mean{index}", self._means[place].view_as(parameter))
            self.register_buffer(f"square{index}", self._squares[place].view_as(parameter))
            start = place.stop + gap

    def step(self, loss: Tensor, learning_rate: Tensor) -> Tensor:
        """Returns the gradient's norm, before any clipping."""
        gradient = self._flat(torch.autograd.grad(loss, self._trained, materialize_grads=True))
        norm: Tensor = torch.linalg.vector_norm(gradient)
        divisor = None if self._max_grad_norm is None else (norm / self._max_grad_norm).clamp_min(1.0)
        moved = [(x.data, slot) for x, slot, address in self._slots if x.data_ptr() != address]
        for parameter, slot in moved:
            slot.copy_(parameter)
        self._kernels.adam(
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
        for parameter, slot in moved:
            parameter.copy_(slot)
        return norm

    def _flat(self, tensors: Iterable[Tensor]) -> Tensor:
        """One tensor for each parameter, laid out as the block is."""
        parts = list(tensors)
        for position, zeros in reversed(self._padding):
            parts.insert(position, zeros)
        return self._kernels.flatten(parts)


class Target(nn.Module, Generic[M]):
    """A target network: a copy of a module that gets no gradient and trails behind it."""

    def __init__(self, online: M) -> None:
        super().__init__()
        # The hook-based `weight_norm` keeps its computed weight as an attribute, which `deepcopy` would refuse.
        attributes = [x for layer in online.modules() for x in vars(layer).values() if isinstance(x, Tensor)]
        computed = {id(x): x.detach().clone() for x in attributes if not x.is_leaf}
        self.module: M = copy.deepcopy(online, computed).requires_grad_(False)
        self._own: list[Tensor] = list(self.module.parameters())
        self._online: list[Tensor] = list(online.parameters())
        saved = online.state_dict().keys()
        self._buffer_pairs = [(self.module.get_buffer(name), x) for name, x in online.named_buffers() if name in saved]
        self._online_state = online.state_dict
        self._lerp = kernels(self._own[0].device).lerp

    def catch_up(self) -> None:
        """Become an exact copy."""
        self.module.load_state_dict(self._online_state())

    @torch.no_grad()
    def follow(self, tau: float | Tensor) -> None:
        """Polyak averaging of the parameters and of buffers such as batch norm's statistics. `tau=1` is a hard copy."""
        self._lerp(self._own, self._online, [tau] * len(self._own) if isinstance(tau, Tensor) else tau)
        for own, online in self._buffer_pairs:
            if own.is_floating_point():  # an attention mask's infinities would average to NaN
                own.copy_(torch.where(own == online, own, own + tau * (online - own)))
            else:
                own.copy_(online)
