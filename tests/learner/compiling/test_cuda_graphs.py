"""What a graph cannot replay is found and named, and leaves the run as it was."""

import pytest
import torch

from greenroom.learner.compiling.cuda_graphs import cuda_graph_step
from greenroom.learner.compiling.steps import eager_step
from greenroom.learner.compiling.tracing import trace
from support import encoders
from support.cases import build
from support.fake_cuda import FakeCuda
from support.rig import changed

READS = {"CallsItem": r"\.item\(\)", "CallsNumpy": r"\.numpy\(\)", "Branches": "a condition"}


@pytest.fixture
def cuda(monkeypatch):
    return FakeCuda(monkeypatch)


def fails_cleanly(cuda, rig, message, before_update=lambda: None):
    batch, before = rig.batch(), rig.state()
    eager = eager_step(lambda batch: before_update() or rig.algorithm.update(batch), list(batch))
    with pytest.raises((ValueError, RuntimeError), match=message):
        cuda_graph_step(rig.algorithm, eager, list(batch.values()))
    assert cuda.is_at_rest()
    assert not changed(before, rig.state())


@pytest.mark.parametrize("name", READS)
def test_a_read_of_a_value_is_named_by_its_line_before_a_capture_or_in_a_trace(name, cuda):
    rig, message = build("dqn", encoder=encoders.path(name)), rf"encoders\.py, line \d+, reads .* {READS[name]}"
    fails_cleanly(cuda, rig, message)
    assert cuda.captures == 0
    with pytest.raises(ValueError, match=message):
        trace(rig.algorithm, rig.algorithm.update, rig.batch())


def test_a_wait_inside_an_operation_is_named_before_a_capture(cuda):
    def index_with_a_mask():
        if cuda.sync_mode == "error":
            raise RuntimeError("called a synchronizing CUDA operation")

    fails_cleanly(cuda, build("dqn"), r"test_cuda_graphs\.py, line \d+, waits for the GPU", index_with_a_mask)
    assert cuda.captures == 0


def test_a_parameter_that_moves_is_named_before_a_capture(cuda):
    fails_cleanly(cuda, build("dqn", encoder=encoders.path("Repacks")), r"moves policy\..*linear\.bias")
    assert cuda.captures == 0


def test_a_capture_that_fails_is_ended_and_gives_its_first_error(cuda):
    def run_out_of_memory():
        if cuda.is_capturing:
            raise torch.OutOfMemoryError("CUDA out of memory")

    cuda.capture_fails = True
    fails_cleanly(cuda, build("sac"), "out of memory", run_out_of_memory)
    fails_cleanly(cuda, build("sac"), "previous error")
    assert cuda.captures == 2


def test_a_capture_that_succeeds_leaves_the_state_and_the_stream_as_they_were(cuda):
    rig = build("sac", encoder=encoders.path("Regularized"))
    batch, before = rig.batch(), rig.state()
    cuda_graph_step(rig.algorithm, eager_step(rig.algorithm.update, list(batch)), list(batch.values()))
    assert cuda.captures == 1
    assert cuda.is_at_rest()
    assert not changed(before, rig.state())


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["CallsItem", "Branches", "Recurrent"])
def test_on_a_gpu_such_a_run_goes_on_eagerly_and_says_why(name, caplog):
    auto, off = (
        build("dqn", torch.device("cuda", 0), encoder=encoders.path(name), prioritized=False, compile=mode).run()
        for mode in ("auto", "off")
    )
    assert auto.trainer.runner.state == "eager"
    assert caplog.text.count("Updates run eagerly") == 1
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    torch.testing.assert_close(auto.state(), off.state(), rtol=1e-3, atol=1e-4)
