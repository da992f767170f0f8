"""The device that the learner trains on, and how arrays get there and back."""

import re
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from greenroom.common.errors import UsageError
from greenroom.common.policies.preprocessing import Tensors
from greenroom.common.spaces import Array, Arrays


def choose_device(name: str) -> torch.device:
    name = name.strip().lower()
    if not re.fullmatch(r"auto|cpu|cuda(:\d{1,3})?", name):
        raise UsageError(f"Unknown device {name!r}. Use auto, cpu, cuda or cuda:N.")
    count = 0 if name == "cpu" else torch.cuda.device_count()
    if name in ("auto", "cpu"):
        return torch.device("cuda:0" if count and torch.cuda.is_available() else "cpu")
    index = int(name.partition(":")[2] or 0)
    if not count:
        cause = "no GPU is visible" if torch.version.cuda else "this build of torch has no CUDA"
        raise UsageError(f"CUDA is not available: {cause}. Use --device cpu or --device auto.")
    if index >= count:
        raise UsageError(f"There is no {name}: the CUDA devices here are cuda:0 to cuda:{count - 1}.")
    return torch.device("cuda", index)


class Feed:
    """On a CPU, tensors share the arrays' memory."""

    rounds_in_flight = 0
    """How many rounds of updates the host may queue before it waits for their results."""

    def upload(self, block: Arrays) -> Tensors:
        return {name: torch.from_numpy(np.ascontiguousarray(array)) for name, array in block.items()}

    def download(self, tensor: Tensor) -> Callable[[], Array]:
        """Start a copy to the host, and return the function that waits for it."""
        return tensor.numpy


class CudaFeed(Feed):
    """Copies go through pinned buffers on a stream of their own, while the previous block's updates still run.

    torch's host allocator keeps the pinned buffers, and hands one out again only after its copy has finished.
    """

    rounds_in_flight = 1

    def __init__(self, device: torch.device) -> None:
        self._device, self._copies = device, torch.cuda.Stream(device)

    def upload(self, block: Arrays) -> Tensors:
        updates = torch.cuda.current_stream(self._device)
        with torch.cuda.stream(self._copies):
            tensors = {
                name: tensor.pin_memory().to(self._device, non_blocking=True)
                for name, tensor in super().upload(block).items()
            }
        updates.wait_stream(self._copies)
        for tensor in tensors.values():
            tensor.record_stream(updates)
        return tensors

    def download(self, tensor: Tensor) -> Callable[[], Array]:
        host = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True).copy_(tensor, non_blocking=True)
        copied = torch.cuda.current_stream(self._device).record_event()

        def wait() -> Array:
            copied.synchronize()
            return host.numpy()

        return wait


def feed_for(device: torch.device) -> Feed:
    return CudaFeed(device) if device.type == "cuda" else Feed()
