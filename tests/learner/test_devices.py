import numpy as np
import pytest
import torch

import greenroom
from greenroom import UsageError
from greenroom.learner.devices import choose_device, feed_for


@pytest.fixture
def gpus(monkeypatch):
    def pretend(count):
        monkeypatch.setattr("torch.cuda.device_count", lambda: count)
        monkeypatch.setattr("torch.cuda.is_available", lambda: count > 0)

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
