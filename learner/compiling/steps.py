"""Eager, compiled and CUDA graph updates behind one signature, and the check that one may replace another."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from greenroom.common.policies.preprocessing import Tensors
from greenroom.learner.algorithms.base import Update
from greenroom.learner.algorithms.torch_private import load_library
from greenroom.learner.compiling.tracing import pack_results, state_blocks

Step = Callable[[Sequence[Tensor]], Tensors]
"""From a batch's tensors, in order, to results. Several metrics may come as one vector, under their joined names."""

JOIN = "\n"
BURST = 4
"""Updates that one call makes, where an update is so quick that the call itself is a large part of it."""
METRIC_TOLERANCE = 0.02
LEAST_SHARE_CLOSE = 0.95  # a tie between two actions changes a few priorities
STATE_TOLERANCE = 0.2
"""As a share of how far the update moves the state. Adam turns rounding in a gradient near 0 into a whole step."""
WARM_UP_STEPS = 3


def eager_step(update: Update, names: Sequence[str]) -> Step:
    return lambda values: update(dict(zip(names, values, strict=True)))


def burst_of(update: Update) -> Update:
    """Several updates as one, on their stacked batches. It gives the last one's metrics and all their priorities."""

    def burst(batches: Tensors) -> Tensors:
        each = [update({name: x[index] for name, x in batches.items()}) for index in range(BURST)]
        return each[-1] | ({"priority": torch.cat([x["priority"] for x in each])} if "priority" in each[-1] else {})

    return burst


def compiled_step(algorithm: nn.Module, library: Path, used: list[int], metrics: list[str]) -> Step:
    run = load_library(library)
    state = state_blocks(algorithm)
    inputs = [state[index] for index in used]
    keys = output_keys(metrics)
    return lambda values: dict(zip(keys, run([*inputs, *values]), strict=False))


def cuda_graph_step(algorithm: nn.Module, eager: Step, example: Sequence[Tensor]) -> Step:
    """A graph reads and writes fixed addresses, so each batch is copied in and each result out."""
    inputs, state, device = [x.clone() for x in example], state_blocks(algorithm), example[0].device
    before, graph = [x.clone() for x in state], torch.cuda.CUDAGraph()
    with torch.cuda.device(device):
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(side):  # libraries choose kernels and take workspace in their first calls
                for _ in range(WARM_UP_STEPS):
                    eager(inputs)
        finally:
            torch.cuda.current_stream().wait_stream(side)
            _restore(state, before)
        with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            metrics, outputs = pack_results(eager(inputs))
    keys = output_keys(metrics)

    def step(values: Sequence[Tensor]) -> Tensors:
        for place, value in zip(inputs, values, strict=True):
            place.copy_(value)
        graph.replay()
        return {key: output.clone() for key, output in zip(keys, outputs, strict=False)}

    return step


def find_mismatch(algorithm: nn.Module, step: Step, eager: Step, values: Sequence[Tensor]) -> str | None:
    """What a step gets wrong on this batch, if anything. The state is left as it was."""
    state = state_blocks(algorithm)
    before = [x.clone() for x in state]
    try:
        (metrics, expected), after = pack_results(eager(values)), [x.clone() for x in state]
        _restore(state, before)
        found = step(values)
        for key, wanted in zip(output_keys(metrics), expected, strict=False):
            slack = METRIC_TOLERANCE * wanted.abs().mean() if key == "priority" else METRIC_TOLERANCE
            is_close = (found.get(key, wanted + torch.nan) - wanted).abs() <= slack + METRIC_TOLERANCE * wanted.abs()
            if is_close.float().mean() < LEAST_SHARE_CLOSE or not found[key].isfinite().all():
                return "priorities" if key == "priority" else "metrics"
        for old, new, own in zip(before, after, state, strict=True):
            old, new, own = old.double(), new.double(), own.double()
            if not (own - new).norm() <= STATE_TOLERANCE * (new - old).norm() + 1e-6 * new.norm():
                return "weights"
        return None
    finally:
        _restore(state, before)


def output_keys(metrics: list[str]) -> list[str]:
    return [JOIN.join(metrics), "priority"] if metrics else ["priority"]


def _restore(state: list[Tensor], saved: list[Tensor]) -> None:
    for memory, value in zip(state, saved, strict=True):
        memory.copy_(value)
