"""Running a policy inside a program that has changed torch's global state."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


@contextmanager
def default_torch_state() -> Iterator[None]:
    """float32 on the CPU, without autocast. It affects this thread only, and costs nothing where that already holds."""
    with ExitStack() as stack:
        sample = torch.empty(0)
        if not sample.is_cpu:
            stack.enter_context(torch.device("cpu"))
        if sample.dtype != torch.float32:
            stack.enter_context(_Float32(sample.dtype))
        if torch.is_autocast_enabled("cpu"):
            stack.enter_context(torch.autocast("cpu", enabled=False))
        yield


class _Float32(TorchFunctionMode):
    """Gives float32 in place of the default dtype. `torch.set_default_dtype` would change it for every thread."""

    def __init__(self, default: torch.dtype) -> None:
        super().__init__()
        self._default = default

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (torch.rand, torch.randn) and not kwargs.get("dtype"):  # or a seed would give other numbers
            kwargs = kwargs | {"dtype": torch.float32}
        result = func(*args, **kwargs)
        return result.float() if isinstance(result, torch.Tensor) and result.dtype == self._default else result
