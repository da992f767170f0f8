"""Finding the line at which an update reads a tensor's value into Python, which no captured graph can repeat."""

import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_READS = {
    Tensor.item: ".item()",
    Tensor.tolist: ".tolist()",
    Tensor.numpy: ".numpy()",
    Tensor.__array__: "NumPy",
    Tensor.__bool__: "a condition",
    Tensor.__float__: "float()",
    Tensor.__int__: "int()",
    Tensor.__index__: "int()",
}


class RefuseHostReads(TorchFunctionMode):
    """Without it, a CUDA capture would fail, and a trace would keep the first batch's values as constants."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _READS:
            raise ValueError(f"{calling_line()} reads a tensor's value with {_READS[func]}")
        return func(*args, **(kwargs or {}))


def calling_line(error: BaseException | None = None) -> str:
    """The innermost line outside torch, in the error's traceback or else in the current stack."""
    frames = traceback.extract_tb(error.__traceback__) if error else traceback.extract_stack()
    skipped = {Path(torch.__file__).parent, Path(__file__).parent}
    frame = next(x for x in reversed(frames) if skipped.isdisjoint(Path(x.filename).parents))
    return f"{Path(frame.filename).name}, line {frame.lineno},"
