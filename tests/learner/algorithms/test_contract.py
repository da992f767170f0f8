"""What holds for every algorithm."""

import dataclasses

import numpy as np
import pytest
import safetensors.torch
import torch

from greenroom.common.policies.base import Exploration
from greenroom.common.snapshots import Snapshot
from greenroom.learner.algorithms.base import Moment
from greenroom.learner.algorithms.optimize import Target
from support.cases import CASES, build, twin
from support.envs import Masked
from support.meta_device import META, StrictDevices
from support.rig import CPU, DISCRETE, FRESH, REPLAYED, Rig, changed, small


def after_update(rig, batch):
    algorithm = twin(rig)
    algorithm.load_state_dict(rig.state())
    algorithm.update(batch)
    return algorithm.state_dict()


every_case = pytest.mark.parametrize("case", CASES)


@every_case
def test_every_trained_parameter_moves_and_targets_only_follow(case):
    rig = build(case)
    batch, before = rig.batch(), rig.state()
    targets = [module for module in rig.algorithm.modules() if isinstance(module, Target)]
    for target in targets:
        target.follow = lambda tau: None
    rig.algorithm.update(batch)
    parameters = dict(rig.algorithm.named_parameters())
    assert changed(before, rig.state()) & parameters.keys() == {
        name for name, x in parameters.items() if x.requires_grad
    }
    assert all(not x.requires_grad for target in targets for x in target.parameters())
    assert all(x.grad is None for x in parameters.values())
    assert bool(targets) == (CASES[case][0] not in FRESH)


@pytest.mark.parametrize("case", [case for case, (algo, _) in CASES.items() if algo not in FRESH])
def test_a_window_with_zero_weight_changes_nothing(case):
    rig = build(case)
    windows = rig.draw().windows
    weight, starts = windows.weight.copy(), windows.starts.copy()
    starts[0, 0] = next(start for start in starts[0] if start != starts[0, 0])
    for first_weight, matters in ((0.0, False), (0.1, True)):
        weight[0, 0] = first_weight
        one, other = (dataclasses.replace(windows, weight=weight, starts=x) for x in (windows.starts, starts))
        assert bool(changed(after_update(rig, rig.batch(one)), after_update(rig, rig.batch(other)))) == matters


@pytest.mark.parametrize("case", [case for case in CASES if "nested" not in case])
def test_garbage_in_masked_rows_changes_no_gradient(case):
    states = []
    for garbage in (False, True):
        rig = build(case, **({"prioritized": False} if CASES[case][0] not in FRESH else {}))
        windows = rig.draw().windows
        rig.counters.updates = 1  # before the first update, C51 also reads the rewards to choose its support
        rows = windows.rows
        assert rows["last"].any()
        if garbage:
            rows["action"][rows["last"]] = 1
            rows["reward"][rows["first"]] = 77
            if "dreamer" not in case:  # which learns to predict an episode's end from what it sees there
                rows["obs0"][rows["terminal"]] = 0.77
            rows.get("log_prob", np.zeros(len(rows["last"])))[rows["last"]] = -77
        rig.algorithm.update(rig.batch(windows))
        states.append({name: x for name, x in rig.state().items() if "adam.mean" in name})  # a tenth of the gradient
    assert states[0]
    torch.testing.assert_close(*states, rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("case", REPLAYED)
def test_priorities_are_finite_and_reach_replay(case):
    rig, heard = build(case), []
    rig.store.feedback = lambda keys, priorities: heard.append((keys, priorities))
    rig.run()
    assert sum(len(keys) for keys, _ in heard) == rig.counters.updates > 0
    for keys, priorities in heard:
        assert priorities.shape == keys.shape
        assert np.isfinite(priorities).all()
        assert 0 <= priorities.min() < priorities.max()


@every_case
def test_a_policy_rebuilt_from_a_snapshot_acts_identically(case):
    rig = build(case).run()
    chunk = rig.collect()
    decisions = []
    for policy in (rig.algorithm.policy, Snapshot.decode(rig.publisher.publish().data).build()):
        state, exploration = policy.initial_state(2), Exploration(torch.Generator().manual_seed(0))
        for time in range(5):
            row = {name: torch.tensor(chunk[name][time]) for name in (*rig.spaces.observations, "first")}
            action, extras, state = policy(row, row["first"], state, exploration)
        decisions.append({"action": action, "greedy": policy(row, row["first"], state).action} | extras | state)
    assert not changed(*decisions)


@every_case
def test_save_load_and_update_equals_an_uninterrupted_update(case):
    rig = build(case).run()
    rig.counters.env_steps, rig.counters.updates = 0, 1
    windows, restored = rig.draw().windows, twin(rig)
    restored.load_state_dict(safetensors.torch.load(safetensors.torch.save(rig.state())))
    original = rig.algorithm
    for rig.algorithm in (original, restored):
        rig.algorithm.update(rig.batch(windows))
    assert not changed(original.state_dict(), restored.state_dict())


@every_case
def test_the_update_runs_on_another_device_and_never_reads_from_it(case):
    rig = build(case)
    windows, algorithm = rig.draw().windows, twin(rig, META)
    with StrictDevices() as devices:
        block = next(iter(algorithm.prepare(windows, Moment(0, 0.0, np.random.default_rng(0)))))
        devices.reads = 0
        for updates in range(2):
            results = algorithm.update_at(updates)({name: torch.tensor(x[0]).to(META) for name, x in block.items()})
    assert devices.reads == 0
    assert {x.device for x in results.values()} == {META}


def test_the_stand_in_device_notices_a_stray_tensor_and_a_read():
    with StrictDevices() as devices:
        torch.ones(2, device=META).sum().item()
        with pytest.raises(AssertionError, match="mixes"):
            torch.ones(2, device=META) + torch.ones(2)
    assert devices.reads == 1


@pytest.mark.parametrize("algo", DISCRETE)
def test_a_mask_is_obeyed_in_targets_and_losses(algo):
    rig = Rig(Masked, algo, **small(algo, clip_rewards=True, **({} if algo in FRESH else {"n_step": 1}))).run()
    rig.counters.updates = 1
    batch = rig.batch()
    assert not batch["mask"].all()
    one, other = (batch | {"mask": (torch.arange(4) // 2 == half).expand_as(batch["mask"])} for half in (0, 1))
    assert changed(after_update(rig, one), after_update(rig, other))


@pytest.mark.gpu
@every_case
def test_training_on_cuda_follows_training_on_the_cpu(case):
    uniform = {} if CASES[case][0] in FRESH else {"prioritized": False}
    on_cpu, on_cuda = (build(case, device, **uniform) for device in (CPU, torch.device("cuda", 0)))
    for rig in (on_cpu, on_cuda):
        while not rig.trainer.train():
            rig.collect()
    torch.testing.assert_close(on_cuda.state(), on_cpu.state(), check_device=False, atol=1e-2, rtol=1e-2)


@pytest.mark.gpu
@every_case
def test_an_update_on_cuda_never_waits_for_the_device(case):
    rig = build(case, torch.device("cuda", 0)).run()
    rig.counters.updates = 1
    batch = {name: x.cuda() for name, x in rig.batch().items()}
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = rig.algorithm.update(batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(x.isfinite().all() for x in results.values())
