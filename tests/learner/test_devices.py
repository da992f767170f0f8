import subprocess
import sys

import numpy as np
import pytest
import torch

import greenroom
from greenroom import UsageError
from greenroom.common.errors import RunError
from greenroom.learner.devices import CudaFeed, Feed, choose_device, feed_for
from support.cases import build
from support.fake_cuda import FakeCuda

OLD_DRIVER = RuntimeError("The NVIDIA driver on your system is too old (found version 11040). Please update it")
NO_KERNEL = RuntimeError("CUDA error: no kernel image is available for execution on the device\nFor debugging...")


@pytest.fixture
def gpus(monkeypatch):
    """Pretends that there are so many. Returns, for each kernel tried, the GPU that it ran on and the current one."""

    def pretend(count, error=None, capability=(8, 0)):
        cuda, tried = FakeCuda(monkeypatch), []

        def ones(*shape, device):
            tried.append((device.index, cuda.device))
            if error is not None:
                raise error
            return torch.zeros(shape)

        monkeypatch.setattr("torch.cuda.device_count", lambda: count)
        monkeypatch.setattr("torch.cuda.get_device_capability", lambda device: capability)
        monkeypatch.setattr("torch.ones", ones)
        return tried

    return pretend


@pytest.mark.parametrize(
    ("count", "name", "chosen"),
    [(0, "auto", "cpu"), (2, "auto", "cuda:0"), (2, "cpu", "cpu"), (2, "CUDA", "cuda:0"), (2, "cuda:1", "cuda:1")],
)
def test_the_device_is_the_one_asked_for(gpus, count, name, chosen):
    gpus(count)
    assert str(choose_device(name)) == chosen


@pytest.mark.parametrize(
    ("count", "name", "message"),
    [
        (0, "cuda", "CUDA is not available.*--device cpu"),
        (2, "cuda:2", "cuda:0 to cuda:1"),
        (2, "gpu", "Unknown device"),
    ],
)
def test_a_device_that_is_not_there_is_refused(gpus, count, name, message):
    gpus(count)
    with pytest.raises(UsageError, match=message):
        choose_device(name)


@pytest.mark.parametrize(
    ("error", "capability", "message"),
    [
        (OLD_DRIVER, (8, 0), r"too old \(found version 11040\)\)\. Install torch's cu126 wheel"),
        (NO_KERNEL, (6, 1), r"no kernel image.*device\)\. Install torch's cu126 wheel"),
        (NO_KERNEL, (12, 0), "no kernel image.*cu130 wheel"),
        (torch.OutOfMemoryError("CUDA error: out of memory"), (8, 0), "out of memory.*what else is using it"),
    ],
)
def test_a_gpu_that_runs_no_kernel_is_refused_or_passed_over_with_the_cause(gpus, error, capability, message, caplog):
    gpus(1, error, capability)
    with pytest.raises(UsageError, match=message) as refusal:
        choose_device("cuda")
    assert choose_device("auto").type == "cpu"
    assert caplog.messages[0].split("because ")[1].split(". --device")[0] in str(refusal.value)


def test_auto_is_silent_without_a_gpu_and_says_so_when_only_torch_lacks_cuda(gpus, monkeypatch, caplog):
    gpus(0)
    monkeypatch.setattr("torch.version.cuda", None)
    for driver, said in ((None, False), ("/usr/bin/nvidia-smi", True)):
        monkeypatch.setattr("shutil.which", lambda name, driver=driver: driver)
        assert choose_device("auto").type == "cpu"
        assert ("this build of torch has no CUDA. Install" in caplog.text) == said


def test_only_the_gpu_that_was_asked_for_is_tried(gpus):
    tried = gpus(2)
    choose_device("cuda:1")
    assert tried == [(1, 1)]


def rig_on_a_fake_gpu(monkeypatch, algo):
    """Its tensors stay on the CPU, and the rest is as on cuda:1."""
    cuda, feed = FakeCuda(monkeypatch), CudaFeed(torch.device("cuda", 1))
    feed.upload, feed.download = Feed().upload, Feed().download
    monkeypatch.setattr("greenroom.learner.trainer.feed_for", lambda device: feed)
    return cuda, feed, build(algo)


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_updates_run_with_their_gpu_current_and_leave_the_callers_as_it_was(algo, monkeypatch):
    cuda, feed, rig = rig_on_a_fake_gpu(monkeypatch, algo)
    current, upload = [], feed.upload
    feed.upload = lambda block: current.append(cuda.device) or upload(block)
    rig.run()
    assert set(current) == {1}
    assert cuda.is_at_rest()


def test_every_wait_for_the_gpu_is_booked_as_updates(monkeypatch):
    cuda, feed, rig = rig_on_a_fake_gpu(monkeypatch, "dqn")
    waits = []

    def wait(kind, result=None):
        waits.append((kind, rig.trainer._stopwatch._activity))
        return result

    feed.download = lambda tensor: lambda: wait("priorities", tensor.numpy())
    rig.run()
    for kind, read in (("snapshot", rig.publisher.publish), ("metrics", rig.trainer.take_metrics)):
        cuda.default_stream.synchronize = lambda kind=kind: wait(kind)
        read()
    assert set(waits) == {(kind, "updates") for kind in ("priorities", "snapshot", "metrics")}


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."), "2.00 GiB.*Lower batch_size"),
        (torch.AcceleratorError("CUDA error: unspecified launch failure\nFor debugging"), r"failure\)\. --resume"),
    ],
)
def test_a_gpu_that_fails_in_training_ends_the_run_with_the_cause(error, message, monkeypatch):
    def fail(*_):
        raise error

    cuda, feed, rig = rig_on_a_fake_gpu(monkeypatch, "dqn")
    feed.upload = fail
    with pytest.raises(RunError, match=f"cuda:1 .*{message}"):
        rig.run()
    cuda.default_stream.synchronize = fail
    with pytest.raises(RunError, match=message):
        rig.publisher.publish()


def test_where_memory_cannot_be_pinned_copies_are_made_without_it(monkeypatch, caplog):
    def refuse(*shape, **options):
        raise RuntimeError("CUDA error: out of memory")

    FakeCuda(monkeypatch)
    monkeypatch.setattr("torch.Tensor.record_stream", lambda tensor, stream: None)
    monkeypatch.setattr("torch.empty", refuse)
    feed = CudaFeed(torch.device("cpu"))
    for number in range(2):
        assert feed.download(feed.upload({"x": np.full(3, number)})["x"])().tolist() == [number] * 3
    assert caplog.text.count("cannot be pinned") == 1


@pytest.mark.gpu
def test_a_run_on_the_second_gpu_opens_no_context_on_the_first():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    script = (
        "import greenroom, torch\n"
        "greenroom.train('CartPole-v1', 'dqn', device='cuda:1', steps=1500, actors=0, quiet=True)\n"
        "assert [torch._C._cuda_hasPrimaryContext(index) for index in (0, 1)] == [False, True]"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.gpu
def test_a_gpu_that_runs_out_of_memory_says_what_to_lower():
    with pytest.raises(RunError, match="Lower batch_size"), feed_for(torch.device("cuda", 0)).in_use():
        torch.empty(1 << 42, device="cuda")


@pytest.mark.gpu
def test_blocks_reach_the_gpu_intact_while_it_is_busy():
    feed, load = feed_for(torch.device("cuda", 0)), torch.ones(4096, 4096, device="cuda")
    waits = []
    for number in range(20):
        load = load @ load / 4096
        waits.append(feed.download(feed.upload({"x": np.full(1 << 20, number, np.float32)})["x"] * load[0, 0]))
    assert [set(np.unique(wait())) for wait in waits] == [{number} for number in range(20)]


@pytest.mark.gpu
@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_an_agent_trained_on_cuda_learns_and_loads_on_the_cpu(algo):
    run = greenroom.train("CartPole-v1", algo, device="cuda", stop_at_return=200, seed=1, quiet=True)
    assert run.summary["device"] == "cuda:0"
    assert greenroom.evaluate(run.dir).mean_return > 100
