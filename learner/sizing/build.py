"""Building an algorithm only once it is known to fit. A small one is built at once, since `meta` takes seconds."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from greenroom.common.chunks import MAX_CHUNK_BYTES, Layout, Window
from greenroom.common.errors import UsageError
from greenroom.common.policies.base import Policy
from greenroom.common.policies.build import seeded
from greenroom.common.spaces import Spaces
from greenroom.common.system.imports import import_object
from greenroom.learner.algorithms.base import Algorithm
from greenroom.learner.algorithms.registry import find_algorithm
from greenroom.learner.algorithms.settings import AlgorithmSettings, ReplaySettings
from greenroom.learner.config.run_settings import Plan
from greenroom.learner.sizing.dry_run import UpdateBytes, build_on_meta, measure_update, rows_per_update
from greenroom.learner.sizing.memory import MemoryNeeds, check_memory, device_memory_bytes

SMALL_NETWORK_ELEMENTS = 1 << 23


class Sized(NamedTuple):
    algorithm: Algorithm[Any]
    layout: Layout
    memory: MemoryNeeds


def build_within_memory(plan: Plan, spaces: Spaces, device: torch.device) -> Sized:
    """Raises a `UsageError`, with the figures and the setting to lower, if the run cannot fit."""
    kind = find_algorithm(plan.run.algo)
    settings = plan.algorithm
    if settings.encoder:
        import_object(settings.encoder)  # so that the limit below interrupts no import
    algorithm = None
    with suppress(_TooLarge), seeded(plan.run.seed), _SmallNetworksOnly():
        algorithm = kind(settings, spaces, device)
    update = UpdateBytes()
    if algorithm is None or _update_may_not_fit(algorithm):
        with seeded(plan.run.seed):
            if (model := build_on_meta(kind, settings, spaces)) is not None:
                update = measure_update(model, _layout_of(model))
                check_memory(plan, model, _layout_of(model), update, device)
    if algorithm is None:
        with seeded(plan.run.seed):
            algorithm = kind(settings, spaces, device)
    layout = _layout_of(algorithm)
    return Sized(algorithm, layout, check_memory(plan, algorithm, layout, update, device))


def _layout_of(algorithm: Algorithm[Any]) -> Layout:
    return chunk_layout(algorithm.settings, algorithm.policy, algorithm.window)


def chunk_layout(settings: AlgorithmSettings, policy: Policy, window: Window) -> Layout:
    spaces, network = policy.spec.spaces, policy.spec.network
    steps = window.period
    if isinstance(settings, ReplaySettings):
        steps = settings.column_steps or (64 if spaces.has_images else 32)
    layout = Layout(
        spaces=spaces,
        window=window,
        windows_per_column=math.ceil(steps / window.period),
        extras=policy.extras,
        frame_stack=network.frame_stack,
        state_size=network.state_size,
    )
    if layout.column_bytes() > MAX_CHUNK_BYTES:
        raise UsageError(
            f"One env's part of a chunk would take {layout.column_bytes():,} bytes, past the limit of "
            f"{MAX_CHUNK_BYTES:,}. Shrink the observation, or lower column_steps or rollout_steps."
        )
    return layout


def _update_may_not_fit(algorithm: Algorithm[Any]) -> bool:
    """By a generous guess, which only decides whether to measure."""
    settings = algorithm.settings
    inputs = sum(math.prod(shape) for shape in algorithm.policy.preprocess.shapes.values())
    widths = [x.numel() for name, x in algorithm.named_parameters() if "bias" in name and x.requires_grad]
    unrolled = 1 + getattr(settings, "n_step", 0)  # Dreamer imagines so many steps from a row
    floats_per_row = 64 * inputs + 4 * unrolled * sum(widths) + 4 * getattr(settings, "quantiles", 0) ** 2
    rows = rows_per_update(settings, _layout_of(algorithm))
    return 4 * rows * floats_per_row > device_memory_bytes(algorithm.device) / 2


class _TooLarge(BaseException):
    """Not an `Exception`, which a user's encoder might catch."""


class _SmallNetworksOnly(TorchFunctionMode):
    """Interrupts a build before it allocates much. Layers make their parameters with these functions."""

    def __init__(self) -> None:
        super().__init__()
        self._elements = 0

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if args and func in (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn):
            self._elements += math.prod(args[0] if isinstance(args[0], tuple | list) else args)
            if self._elements > SMALL_NETWORK_ELEMENTS:
                raise _TooLarge
        return func(*args, **(kwargs or {}))
