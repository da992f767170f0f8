"""Every call into torch's private interface. Each is there for speed, so a torch that changes one costs only speed.

The eager kernels are checked against public equivalents before they are used. If a call to the compiler fails, updates
stay eager. tests/learner/algorithms/test_torch_private.py fails when any of them changes.
"""

import logging
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

log = logging.getLogger(__name__)

TOO_LONG_TO_UNROLL = 16


def plain_flatten(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([x.reshape(-1) for x in tensors])


def plain_lerp(starts: list[Tensor], ends: list[Tensor], weight: float | list[Tensor]) -> None:
    for index, (start, end) in enumerate(zip(starts, ends, strict=True)):
        start.lerp_(end, weight[index] if isinstance(weight, list) else weight)


def plain_adam(
    parameters: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    largest_squares: list[Tensor],
    steps: list[Tensor],
    *,
    lr: Tensor,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
    maximize: bool,
    grad_scale: Tensor | None = None,
) -> None:
    """`torch._fused_adam_` in public operations, which the compiler can also fuse with the backward pass."""
    for index, (parameter, gradient, mean, square) in enumerate(
        zip(parameters, gradients, means, squares, strict=True)
    ):
        if grad_scale is not None:
            gradient = gradient * grad_scale.reciprocal()
        if maximize:
            gradient = -gradient
        if weight_decay:
            gradient = gradient + weight_decay * parameter
        mean.copy_(mean + (1 - beta1) * (gradient - mean))
        square.copy_(beta2 * square + (1 - beta2) * gradient * gradient)
        if amsgrad:
            square = largest_squares[index].copy_(torch.maximum(largest_squares[index], square))
        step_size = _computed_once(lr / (1 - beta1 ** steps[index].double()))
        correction = _computed_once((1 - beta2 ** steps[index].double()).rsqrt())
        parameter.copy_(parameter - step_size * mean / (square.sqrt() * correction + eps))


class Kernels(NamedTuple):
    flatten: Callable[[Sequence[Tensor]], Tensor] = plain_flatten
    lerp: Callable[[list[Tensor], list[Tensor], float | list[Tensor]], None] = plain_lerp
    adam: Callable[..., None] = plain_adam


@cache
def kernels(device: torch.device) -> Kernels:
    """The private kernels if they give the right results on this device, or else the public equivalents."""
    if device.type == "meta":  # which computes nothing
        return Kernels()
    try:
        private = Kernels(torch._utils._flatten_dense_tensors, torch._foreach_lerp_, torch._fused_adam_)
        if not torch.allclose(_exercise(private, device), _exercise(Kernels(), device), rtol=1e-4):
            raise ValueError("their results have changed")
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        log.warning(f"Updates are slower, because torch {torch.__version__}'s fused kernels cannot be used: {cause}")
        return Kernels()
    return private


def fused_adam_operator() -> Any:
    """What a trace records for `Kernels.adam`."""
    return torch.ops.aten._fused_adam_.tensor_lr


def compile_library(graph: torch.nn.Module, example: tuple[Tensor, ...], library: Path, threads: int) -> Path:
    """Compile a traced graph with AOTInductor, and return where the library was put."""
    import torch._inductor

    options = {
        "aot_inductor.output_path": str(library),
        "aot_inductor.precompile_headers": False,  # they would be used only once
        "cpp.threads": threads,
        "cpp.vec_isa_ok": True,  # or it compiles and runs a test for each instruction set
        "compile_threads": 1,
        "pattern_matcher": False,  # it would undo the rewrites
        "cpp.enable_floating_point_contract_flag": "fast",
    }
    with torch.no_grad():
        return Path(str(torch._inductor.aot_compile(graph, example, options=options)))  # type: ignore[arg-type]


def load_library(library: Path) -> Callable[[list[Tensor]], list[Tensor]]:
    """The public loader imports the compiler's Python, which takes seconds."""
    return torch._C._aoti.AOTIModelContainerRunnerCpu(str(library), 1).run


def _computed_once(scalar: Tensor) -> Tensor:
    """The compiler would recompute a scalar for each element that uses it, unless it is a reduction's result."""
    return scalar.float().expand(TOO_LONG_TO_UNROLL).amax()


def _exercise(kernels: Kernels, device: torch.device) -> Tensor:
    """Call each kernel as `Adam` and `Target` do, and return all that they changed."""
    values, gradient, mean, square, target = torch.linspace(0.1, 3, 30, device=device).view(5, 6).clone()
    step, rate, scale = (torch.full((), x, device=device) for x in (3.0, 0.5, 2.0))
    settings = {"beta1": 0.9, "beta2": 0.999, "weight_decay": 0.0, "eps": 0.1, "amsgrad": False, "maximize": False}
    kernels.adam([values], [gradient], [mean], [square], [], [step], lr=rate, grad_scale=scale, **settings)
    kernels.lerp([target], [values], 0.25)
    kernels.lerp([target], [mean], [rate])
    return kernels.flatten([values.view(2, 3).T, mean, square, target, step])
