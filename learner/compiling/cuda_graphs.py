"""An update recorded as a CUDA graph. A failed capture can damage torch's state, so its causes are checked first."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import torch
from torch import Tensor, nn

from greenroom.common.policies.preprocessing import Tensors
from greenroom.learner.compiling.host_reads import RefuseHostReads, calling_line
from greenroom.learner.compiling.steps import Step, output_keys, restoring
from greenroom.learner.compiling.tracing import pack_results

WARM_UP_STEPS = 2


def cuda_graph_step(algorithm: nn.Module, eager: Step, example: Sequence[Tensor]) -> Step:
    """A graph reads and writes fixed addresses, so each batch is copied in and each result out.

    The example's GPU must be the current one. If this raises, the state and the current stream are as they were.
    """
    inputs = [x.clone() for x in example]
    graph = torch.cuda.CUDAGraph()
    with restoring(list(_state(algorithm).values())), _side_stream():
        _rehearse(algorithm, eager, inputs)
        with _capturing(graph):
            metrics, outputs = pack_results(eager(inputs))
    keys = output_keys(metrics)

    def step(values: Sequence[Tensor]) -> Tensors:
        for place, value in zip(inputs, values, strict=True):
            place.copy_(value)
        graph.replay()
        return {key: output.clone() for key, output in zip(keys, outputs, strict=False)}

    return step


def _rehearse(algorithm: nn.Module, eager: Step, inputs: Sequence[Tensor]) -> None:
    """Make a few eager updates, and raise at whatever a graph could not replay."""
    for _ in range(WARM_UP_STEPS):  # libraries choose kernels and take workspace in their first calls
        eager(inputs)
    before = {name: x.detach() for name, x in _state(algorithm).items()}  # which keeps their addresses from reuse
    with RefuseHostReads(), _refusing_to_synchronize():
        eager(inputs)
    for name, tensor in _state(algorithm).items():
        if tensor.data_ptr() != before[name].data_ptr():
            raise ValueError(f"each update moves {name} to other memory, as an RNN's flatten_parameters() does")


def _state(algorithm: nn.Module) -> Tensors:
    return dict(algorithm.named_parameters()) | dict(algorithm.named_buffers())


@contextmanager
def _refusing_to_synchronize() -> Iterator[None]:
    """Finds the waits that are hidden inside an operation, such as indexing with a mask or a copy from the host."""
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    except RuntimeError as error:
        if "synchronizing" not in str(error):
            raise
        raise ValueError(f"{calling_line(error)} waits for the GPU") from None
    finally:
        torch.cuda.set_sync_debug_mode(mode)


@contextmanager
def _side_stream() -> Iterator[None]:
    """The default stream cannot be captured."""
    usual = torch.cuda.current_stream()
    side = torch.cuda.Stream()
    side.wait_stream(usual)
    try:
        with torch.cuda.stream(side):
            yield
    finally:
        usual.wait_stream(side)


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph) -> Iterator[None]:
    """After an error, `torch.cuda.graph` would raise another in its place, and leave the side stream current."""
    torch.cuda.synchronize()
    torch.cuda.empty_cache()  # the graph takes its memory from a pool of its own
    graph.capture_begin(capture_error_mode="thread_local")
    try:
        yield
    except BaseException:
        with suppress(RuntimeError):
            graph.capture_end()
        with suppress(RuntimeError):
            graph.reset()
        raise
    graph.capture_end()
