"""A run that cannot fit is refused before it allocates much, and one that fits never is."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.overrides import TorchFunctionMode

from greenroom import UsageError
from greenroom.actor.envs.describe import describe
from greenroom.cli.check import check_env
from greenroom.common.errors import RunError
from greenroom.learner.config.resolve import resolve
from greenroom.learner.counters import Counters
from greenroom.learner.devices import Feed
from greenroom.learner.sizing import build as sizing
from greenroom.learner.sizing import dry_run
from greenroom.learner.sizing.memory import check_memory
from greenroom.learner.trainer import Trainer
from support import encoders
from support.cases import CASES, build
from support.envs import Sampled
from support.rig import CPU, changed, small

FEW = spaces.Box(-1, 1, (4,))
MANY = spaces.Box(-1, 1, (100_000,))
FRAMES = spaces.Box(0, 255, (64, 64, 3), np.uint8)


@pytest.fixture
def memory(monkeypatch):
    def pretend(gigabytes):
        monkeypatch.setattr("greenroom.learner.sizing.memory.usable_memory_bytes", lambda: int(gigabytes * 1e9))

    pretend(8)
    return pretend


class NothingLarge(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and not result.is_meta and result.nbytes > 300e6:
            pytest.fail(f"{func} allocated {result.nbytes:,} bytes")
        return result


def job(algo, observations, **settings):
    actions = spaces.Box(-1, 1, (2,)) if algo == "sac" else spaces.Discrete(3)
    return resolve({"env": "env", "algo": algo, "seed": 1} | settings), describe(Sampled(observations, actions))


@pytest.mark.usefixtures("memory")
@pytest.mark.parametrize(
    ("algo", "observations", "settings", "message"),
    [
        ("ppo", FEW, {"hidden": [16384] * 4}, r"policy would take 3\.2 GB.* at most 2\.1 GB\. Lower hidden"),
        ("sac", FEW, {"hidden": [16384] * 2}, r"at least 36\.5 GB of memory, and there is 8\.0 GB.*Lower hidden"),
        ("sac", FEW, {"hidden": [16384] * 2, "encoder": encoders.path("Plain")}, "Lower hidden"),
        ("dqn", MANY, {"batch_size": 65536}, "GB for a batch and its activations. Lower batch_size"),
        ("dqn", FRAMES, {"batch_size": 65536, "frame_stack": 4}, "Lower batch_size"),
        ("qrdqn", FEW, {"quantiles": 1024, "batch_size": 1024}, "Lower batch_size"),
        ("dreamer", FRAMES, {"size": "xl", "batch_size": 64}, "Lower batch_size"),
        ("ppo", FRAMES, {"rollout_steps": 2048, "rollout_envs": 1024}, r"25\.8 GB for a rollout\. Lower rollout_steps"),
        ("impala", FRAMES, {"rollout_steps": 256, "rollout_envs": 512}, "activations.*Lower rollout_steps"),
    ],
)
def test_a_job_that_cannot_fit_is_refused_before_it_is_built(algo, observations, settings, message):
    with pytest.raises(UsageError, match=message), NothingLarge():
        Trainer(*job(algo, observations, **settings), CPU, Counters())


@pytest.mark.usefixtures("memory")
def test_check_refuses_what_a_run_would():
    with pytest.raises(UsageError, match="for a rollout"), NothingLarge():
        check_env({"env": "CartPole-v1", "algo": "ppo", "rollout_steps": 65536, "rollout_envs": 4096})


def test_the_parts_count_together_and_a_default_replay_takes_what_they_leave(memory):
    def capacity(**settings):
        return Trainer(*job("dqn", FRAMES, steps=10**6, **settings), CPU, Counters()).store.capacity

    memory(2)
    assert capacity(replay_capacity=100_000) == 100_000
    assert 10_000 < capacity(batch_size=8192) < 0.8 * capacity()
    with pytest.raises(UsageError, match=r"GB for a batch and its activations.*1\.3 GB for a replay of 100,000 steps"):
        capacity(replay_capacity=100_000, batch_size=8192)


def test_a_gpu_holds_the_networks_and_the_activations_and_the_host_the_rest(memory, monkeypatch):
    plan, described = job("dqn", FRAMES, batch_size=8192, replay_capacity=100_000)
    model = dry_run.build_on_meta(sizing.find_algorithm("dqn"), plan.algorithm, described)
    layout = sizing.chunk_layout(plan.algorithm, model.policy, model.window)
    sizes = (plan, model, layout, dry_run.measure_update(model, layout))
    memory(2)
    monkeypatch.setattr("torch.cuda.memory_reserved", lambda device: 0)
    monkeypatch.setattr("torch.cuda.mem_get_info", lambda device: (4e9, 8e9))
    check_memory(*sizes, torch.device("cuda", 1))
    with pytest.raises(UsageError, match=r"of memory, and there is 2\.0 GB"):
        check_memory(*sizes, CPU)
    monkeypatch.setattr("torch.cuda.mem_get_info", lambda device: (1e9, 8e9))
    with pytest.raises(UsageError, match=r"of free memory on cuda:1, and there is 1\.0 GB.*Lower batch_size"):
        check_memory(*sizes, torch.device("cuda", 1))


@pytest.mark.parametrize("case", [case for case in CASES if not case.endswith((" dreamer", "dynamics"))])
def test_the_estimate_is_near_what_a_real_update_allocates_and_never_above_it(case, monkeypatch):
    """torch's profiler is the reference, and the estimate is extrapolated from batches of one and two windows."""
    monkeypatch.setattr(dry_run, "MOST_ROWS", 1)
    larger = {"rollout_envs": 8, "batch_size": 48}
    rig = build(case, **{key: value for key, value in larger.items() if key in small(CASES[case][0])})
    model = dry_run.build_on_meta(type(rig.algorithm), rig.plan.algorithm, rig.spaces)
    estimate, batch = dry_run.measure_update(model, rig.layout), rig.batch()
    with torch.profiler.profile(profile_memory=True) as profile:
        rig.algorithm.update(batch)
    events = [x for x in profile.profiler.kineto_results.events() if x.name() == "[memory]"]
    peak = np.cumsum([x.nbytes() for x in sorted(events, key=lambda x: x.start_ns())]).max()
    assert 0.3 < estimate.activations / peak <= 1
    assert 0.9 < estimate.batch / sum(x.nbytes for x in batch.values()) <= 1


@pytest.mark.parametrize("algo", ["ppo", "dqn", "sac", "rainbow", "r2d2", "dreamer"])
@pytest.mark.parametrize("observations", [FEW, FRAMES], ids=["vectors", "images"])
def test_an_ordinary_run_is_built_once_and_never_on_the_meta_device(algo, observations, memory, monkeypatch):
    monkeypatch.setattr(sizing, "build_on_meta", lambda *_: pytest.fail("that takes seconds"))
    Trainer(*job(algo, observations, init="fan_in"), CPU, Counters())


@pytest.mark.parametrize("settings", [{}, {"encoder": encoders.path("Regularized")}])
def test_a_network_that_is_sized_first_starts_with_the_same_weights(settings, monkeypatch):
    at_once = build("sac", **settings).state()
    monkeypatch.setattr(sizing, "SMALL_NETWORK_ELEMENTS", 40)
    assert not changed(at_once, build("sac", **settings).state())


@pytest.mark.parametrize("empty", [torch.empty, np.empty])
def test_an_allocation_that_fails_all_the_same_says_what_to_lower(empty):
    with pytest.raises(RunError, match=r"ran out of memory.*allocate.*Lower batch_size"), Feed().in_use():
        empty(1 << 55)
