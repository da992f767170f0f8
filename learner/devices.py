"""The device that the learner trains on, and how arrays get there and back."""

import logging
import os
import re
import shutil
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from greenroom.common.errors import RunError, UsageError, printable
from greenroom.common.policies.preprocessing import Tensors
from greenroom.common.spaces import Array, Arrays

log = logging.getLogger(__name__)

BLACKWELL = (10, 0)  # the first compute capability that torch's CUDA 12.6 wheels have no kernels for


def choose_device(name: str) -> torch.device:
    """A GPU is chosen only after it has run a kernel."""
    name = name.strip().lower()
    if not re.fullmatch(r"auto|cpu|cuda(:\d{1,3})?", name):
        raise UsageError(f"Unknown device {name!r}. Use auto, cpu, cuda or cuda:N.")
    if name == "cpu":
        return torch.device("cpu")
    count = torch.cuda.device_count()
    device = torch.device("cuda", int(name.partition(":")[2] or 0))
    if count and device.index >= count:
        raise UsageError(f"There is no {name}: the CUDA devices here are cuda:0 to cuda:{count - 1}.")
    if count:
        problem = _probe(device)
    elif not torch.version.cuda and shutil.which("nvidia-smi"):
        problem = "this build of torch has no CUDA. Install torch's cu130 wheel, or cu126 for an older driver or card"
    elif shutil.which("nvidia-smi") and "CUDA_VISIBLE_DEVICES" not in os.environ:
        problem = "torch finds no GPU, though a driver is installed. See whether nvidia-smi works"
    elif name == "auto":
        return torch.device("cpu")
    else:
        problem = "no GPU is visible" if torch.version.cuda else "this build of torch has no CUDA"
    if problem is None:
        return device
    if name != "auto":
        raise UsageError(f"CUDA is not available: {problem}. Use --device cpu or --device auto to train without it.")
    log.warning(f"Training on the CPU, because {problem}. --device cpu hides this.")
    return torch.device("cpu")


def _probe(device: torch.device) -> str | None:
    """Why the GPU cannot run a kernel of torch's own and one of cuBLAS, and what to do about it. None if it can."""
    capability = (0, 0)
    try:
        with warnings.catch_warnings(action="ignore"), torch.cuda.device(device):
            capability = torch.cuda.get_device_capability(device)
            ones = torch.ones(8, 8, device=device)
            (ones @ ones).sum().item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        if re.search("out of memory|ALLOC_FAILED|busy", str(error)):
            remedy = "Stop what else is using it, or choose another GPU with --device cuda:N"
        elif capability >= BLACKWELL:
            remedy = "Install torch's cu130 wheel, which has kernels for this card"
        else:
            remedy = "Install torch's cu126 wheel (torch 2.14 or earlier), which suits older drivers and cards"
        return f"{device} failed to run a kernel ({_first_sentence(error)}). {remedy}"
    return None


class Feed:
    """Moves batches to the device and results back. On a CPU, tensors share the arrays' memory."""

    rounds_in_flight = 0
    """How many rounds of updates the host may queue before it waits for their results."""

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """The context for all work on the device."""
        try:
            yield
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error):
                cause = printable(str(error).rpartition("DefaultCPUAllocator: ")[2])
                raise RunError(f"The learner ran out of memory ({cause}). Lower batch_size or hidden.") from None
            raise

    def synchronize(self) -> None:
        """Wait until the device has done all that is queued."""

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
        self._device = device
        self._may_pin = True
        with self.in_use():
            self._copies = torch.cuda.Stream(device)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Makes the GPU current, or pinning and graph capture would open a context on GPU 0. Explains its errors."""
        try:
            with super().in_use(), torch.cuda.device(self._device):
                yield
        except torch.OutOfMemoryError as error:
            raise RunError(
                f"{self._device} ran out of memory ({printable(str(error), 240)}). Lower batch_size or hidden, set "
                "compile=off, or stop what else is using the GPU."
            ) from None
        except torch.AcceleratorError as error:
            raise RunError(
                f"{self._device} failed ({_first_sentence(error)}). --resume goes on from the last checkpoint."
            ) from None

    def synchronize(self) -> None:
        with self.in_use():
            torch.cuda.current_stream(self._device).synchronize()

    def upload(self, block: Arrays) -> Tensors:
        updates = torch.cuda.current_stream(self._device)
        with torch.cuda.stream(self._copies):
            tensors = {name: self._start_upload(tensor) for name, tensor in super().upload(block).items()}
        updates.wait_stream(self._copies)
        for tensor in tensors.values():
            tensor.record_stream(updates)
        return tensors

    def download(self, tensor: Tensor) -> Callable[[], Array]:
        host = self._pinned_like(tensor)
        if host is None:
            return lambda: tensor.cpu().numpy()
        host.copy_(tensor, non_blocking=True)
        copied = torch.cuda.current_stream(self._device).record_event()

        def wait() -> Array:
            copied.synchronize()
            return host.numpy()

        return wait

    def _start_upload(self, tensor: Tensor) -> Tensor:
        pinned = self._pinned_like(tensor)
        if pinned is None:
            return tensor.to(self._device)
        return pinned.copy_(tensor).to(self._device, non_blocking=True)

    def _pinned_like(self, tensor: Tensor) -> Tensor | None:
        """None where memory cannot be pinned, as past the limit of WSL or of a virtual GPU."""
        if self._may_pin:
            try:
                return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=True)
            except RuntimeError as error:
                self._may_pin = False
                log.warning(f"Copies to the GPU are slower, because memory cannot be pinned: {_first_sentence(error)}.")
        return None


def feed_for(device: torch.device) -> Feed:
    return CudaFeed(device) if device.type == "cuda" else Feed()


def _first_sentence(error: Exception) -> str:
    """CUDA's errors go on with lines of advice on debugging."""
    return printable(re.split(r"\n|\. ", str(error).strip())[0].rstrip("."), 240)
