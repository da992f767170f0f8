"""An algorithm and one update on torch's `meta` device, where tensors have shapes and take no memory."""

import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from greenroom.common.chunks import Layout
from greenroom.common.policies.preprocessing import Tensors
from greenroom.common.spaces import Spaces
from greenroom.learner.algorithms.base import Algorithm, Moment
from greenroom.learner.algorithms.optimize import Adam
from greenroom.learner.algorithms.settings import AlgorithmSettings, ReplaySettings, RolloutSettings
from greenroom.learner.windows import Windows

META = torch.device("meta")
MOST_ROWS = 8192
MOST_ROW_BYTES = 64 << 20
"""`prepare` works on the host, so a batch past these limits is extrapolated from two smaller ones."""
MOST_CALLS = 30_000  # a few seconds; only a very long recurrent sequence takes more


class UpdateBytes(NamedTuple):
    batch: int = 0
    activations: int = 0


class NoEncoder(nn.Module):
    """Stands in for a user's encoder, which may load files or cache tensors, and so is never built on `meta`."""

    def __init__(self, shapes: dict[str, tuple[int, ...]]) -> None:
        super().__init__()

    def forward(self, leaves: Tensors) -> Tensor:
        return next(iter(leaves.values())).flatten(1)[:, :1]


def build_on_meta(kind: type[Algorithm[Any]], settings: AlgorithmSettings, spaces: Spaces) -> Algorithm[Any] | None:
    """None if that fails, as a user's algorithm may. A real build then reports any real fault."""
    if settings.encoder:
        settings = settings.model_copy(update={"encoder": f"{__name__}:{NoEncoder.__name__}"})
    with suppress(Exception), META:
        return kind(settings, spaces, META)
    return None


def rows_per_update(settings: AlgorithmSettings, layout: Layout, windows: int | None = None) -> int:
    """The rows that one update's batch is made from, if a draw has so many windows. By default it has the run's."""
    rows = (windows or _windows_per_batch(settings)) * (layout.window.burn_in + layout.window.length)
    return rows if isinstance(settings, ReplaySettings) else min(rows, getattr(settings, "batch_size", rows))


def measure_update(algorithm: Algorithm[Any], layout: Layout) -> UpdateBytes:
    """A lower bound: it omits the backward pass's own temporaries, and all that comes after an operation that fails."""
    settings = algorithm.settings
    most_rows = min(MOST_ROWS, MOST_ROW_BYTES * layout.rows // (layout.frame_stack * layout.column_bytes()))
    count = max(1, most_rows // (layout.window.burn_in + layout.window.length))
    if _windows_per_batch(settings) <= 2 * count:
        return _measure(algorithm, layout, _windows_per_batch(settings))
    few, more, wanted = (rows_per_update(settings, layout, windows) for windows in (count, 2 * count, None))
    second = _measure(algorithm, layout, 2 * count)
    if more == wanted:
        return second
    first = _measure(algorithm, layout, count)
    return UpdateBytes(*(a + (b - a) * (wanted - few) // (more - few) for a, b in zip(first, second, strict=True)))


def _measure(algorithm: Algorithm[Any], layout: Layout, count: int) -> UpdateBytes:
    """For a draw of `count` windows."""
    windows = _blank_windows(layout, (1, count) if isinstance(algorithm.settings, ReplaySettings) else (count,))
    batch: Tensors = {}
    with suppress(Exception), _MemoryMeter([]):
        block = next(iter(algorithm.prepare(windows, Moment(1, 0.0, np.random.default_rng(0)))))
        batch = {name: torch.from_numpy(np.ascontiguousarray(x)).to(META)[0] for name, x in block.items()}
    meter = _MemoryMeter([*algorithm.parameters(), *algorithm.buffers(), *batch.values()])
    for module in algorithm.modules():
        if isinstance(module, Adam):
            module.step = meter.skip_step  # type: ignore[method-assign]
    with suppress(Exception), meter, torch.autograd.graph.saved_tensors_hooks(meter.save, lambda tensor: tensor):
        algorithm.update(batch)
    return UpdateBytes(sum(x.nbytes for x in batch.values()), meter.peak)


class _MemoryMeter(TorchFunctionMode):
    """Finds the most bytes that a forward pass's new tensors hold at one time. Values read from `meta` are zeros."""

    def __init__(self, existing: list[Tensor]) -> None:
        super().__init__()
        self.peak = self._held = self._calls = 0
        self._seen = weakref.WeakSet(_storages(existing))
        self._finalizers: list[Any] = []

    def save(self, tensor: Tensor) -> Tensor:
        """Autograd also keeps tensors from inside an operation, such as a GRU's gates."""
        self._count(tensor)
        return tensor.detach()

    def skip_step(self, loss: Tensor, learning_rate: Tensor) -> Tensor:
        """In place of `Adam.step`, whose backward pass would free the activations."""
        while self._finalizers:
            self._finalizers.pop()()
        return loss.detach()

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._calls += 1
        if self._calls > MOST_CALLS or func in (Tensor.backward, torch.autograd.backward, torch.autograd.grad):
            raise InterruptedError  # the peak so far stands
        if func in (Tensor.cpu, Tensor.numpy, Tensor.item) and args[0].is_meta:
            return func(torch.zeros(args[0].shape, dtype=args[0].dtype, device="cpu"))
        result = func(*args, **(kwargs or {}))
        self._count(result)
        return result

    def _count(self, result: object) -> None:
        for storage in _storages(result):
            if storage not in self._seen:
                self._seen.add(storage)
                self._held += storage.nbytes()
                self._finalizers.append(weakref.finalize(storage, self._free, storage.nbytes()))
        self.peak = max(self.peak, self._held)

    def _free(self, size: int) -> None:
        self._held -= size


def _storages(value: object) -> set[torch.UntypedStorage]:
    if isinstance(value, list | tuple):
        return {storage for item in value for storage in _storages(item)}
    return {value.untyped_storage()} if isinstance(value, Tensor) else set()


def _windows_per_batch(settings: AlgorithmSettings) -> int:
    assert isinstance(settings, ReplaySettings | RolloutSettings)
    return settings.batch_size if isinstance(settings, ReplaySettings) else settings.rollout_envs


def _blank_windows(layout: Layout, shape: tuple[int, ...]) -> Windows:
    """They all point at one column of zeros."""
    rows = {name: np.zeros((layout.rows, *cell.shape), cell.dtype) for name, cell in layout.cells().items()}
    state = np.zeros((*shape, layout.state_size), np.float32) if rows.pop("state", None) is not None else None
    return Windows(layout, rows, np.full(shape, layout.history), np.ones(shape, np.float32), state)
