"""More than the greedy action from a loaded policy, in whatever state its program has left torch."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

import greenroom
from greenroom import UsageError
from support import composite, probes
from support.composite import MIXED, Parts
from support.envs import Masked, Sampled
from support.processes import flags, free_port
from support.quick import quick
from support.rig import small, train_briefly

BOX = spaces.Box(-2, 3, (2,))
SEEN = spaces.Dict(eye=spaces.Box(0, 255, (6, 7, 3), np.uint8), arm=spaces.Box(-1, 1, (2,)), gear=spaces.Discrete(3))
AGENTS = {
    "c51": (lambda: Sampled(SEEN), {"frame_stack": 2}),
    "r2d2": (Sampled, {}),
    "ppo": (Parts, {"recurrent": True}),
    "sac": (lambda: Sampled(action_space=BOX), {}),
    "td3": (lambda: Sampled(action_space=BOX), {}),
    "dreamer": (Parts, {}),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return {
        algo: train_briefly(env, algo, steps=64, run_dir=tmp_path_factory.mktemp(algo), **more).dir
        for algo, (env, more) in AGENTS.items()
    }


def observations(algo, count):
    env = AGENTS[algo][0]()
    return [env.reset(seed=seed)[0] for seed in range(count)]


def act(policy, seen, **options):
    """The actions as text. Only the first call gets the seed."""
    policy.reset()
    return [repr(policy(x, **(options if x is seen[0] else options | {"seed": None}))) for x in seen]


@pytest.mark.parametrize("algo", AGENTS)
def test_exploring_repeats_with_its_seed_and_leaves_global_random_state_alone(algo, runs):
    policy, seen, before = greenroom.load(runs[algo]), observations(algo, 100), torch.get_rng_state()
    greedy, one, again, other = act(policy, seen), *(act(policy, seen, explore=True, seed=x) for x in (0, 0, 1))
    assert one == again
    assert len({str(x) for x in (greedy, one, other)}) == 3
    assert act(policy, seen) == greedy
    assert torch.equal(torch.get_rng_state(), before)


def test_policies_without_a_seed_explore_differently(runs):
    one, other = (greenroom.load(runs["sac"])(np.zeros(5), explore=True) for _ in range(2))
    assert (one != other).all()


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_actions_are_sampled_as_the_scores_say_and_never_against_the_mask(algo):
    policy, mask = greenroom.load(train_briefly(Masked, algo).dir), np.array([1, 0, 1, 1])
    scores = policy.scores({"x": np.zeros(2)}, mask)
    assert scores[1] == (0 if algo == "ppo" else -np.inf)
    expected = scores if algo == "ppo" else 0.95 * (scores == scores.max()) + 0.05 * mask / 3
    actions = policy({"x": np.zeros((5000, 2))}, np.tile(mask, (5000, 1)), explore=True, seed=0)
    frequencies = np.bincount(actions - 2, minlength=4) / 5000
    assert frequencies == pytest.approx(expected, abs=0.02 if algo == "ppo" else 0.01)
    assert frequencies[1] == 0


@pytest.mark.parametrize("algo", ["c51", "r2d2", "ppo", "dreamer"])
def test_scores_foretell_the_action_and_leave_the_memory_alone(algo, runs):
    asked, undisturbed = greenroom.load(runs[algo]), greenroom.load(runs[algo])
    for observation in observations(algo, 6):
        scores = asked.scores(observation)
        np.testing.assert_equal(asked.scores(observation), scores)
        action = asked(observation)
        np.testing.assert_equal(action, undisturbed(observation))
        assert action == scores.argmax() if algo in ("c51", "r2d2") else action["tool"] == scores["tool"].argmax() - 1
        assert repr(asked.scores(observation)) != repr(scores) or algo == "c51"  # whose two frames may be equal


@pytest.mark.parametrize("algo", ["dqn", pytest.param("r2d2", marks=pytest.mark.slow)])
def test_q_values_are_discounted_returns(algo):
    run = greenroom.train(probes.TimeLimit, algo, actors=0, seed=1, quiet=True, **quick(algo))
    assert greenroom.load(run.dir, "last").scores([0.0]) == pytest.approx([5, 5], abs=0.4)


@pytest.mark.filterwarnings("ignore:.*Casting input x")
def test_a_vector_envs_batch_and_masks_give_nested_batches_of_actions_and_scores():
    policy = greenroom.load(train_briefly(lambda: Parts(MIXED, "mirrored"), "ppo").dir)
    envs = SyncVectorEnv([lambda: Parts(MIXED, "mirrored")] * 3)
    batch, info = envs.reset(seed=0)
    masks = [env.mask for env in envs.envs]
    by_part = {"tool": info["action_mask"]["tool"], "grid": info["action_mask"]["grid"]}
    by_part["arm"] = (None, np.stack([mask["arm"][1] for mask in masks]))
    scores = policy.scores(batch, info["action_mask"])
    for other in (masks, by_part):
        np.testing.assert_equal(policy.scores(batch, other), scores)
    assert scores["aim"] is scores["arm"][0] is None
    np.testing.assert_equal(scores["grid"] > 0, by_part["grid"] > 0)
    np.testing.assert_allclose(scores["grid"].sum(-1), 2, 1e-6)
    np.testing.assert_allclose(policy.scores(batch[1], masks[1])["tool"], scores["tool"][1], 1e-5)
    envs.step(policy(batch, info["action_mask"]))


def test_continuous_actions_have_no_scores(runs):
    with pytest.raises(UsageError, match=r"needs discrete actions.*explore=True"):
        greenroom.load(runs["sac"]).scores(np.zeros(5))


def test_the_module_is_the_one_that_acts_and_can_be_differentiated(runs):
    with torch.inference_mode():
        policy = greenroom.load(runs["td3"])
    observation = torch.ones(1, 5, requires_grad=True)
    policy.module({"obs0": observation}, None, {}).action.sum().backward()
    assert observation.grad.any()
    for parameter in policy.module.parameters():
        parameter.zero_()
    assert policy(np.ones(5)).tolist() == [0.5, 0.5]


@contextmanager
def setting(change, value, default):
    change(value)
    try:
        yield
    finally:
        change(default)


STATES = {
    "float64": lambda: setting(torch.set_default_dtype, torch.float64, torch.float32),
    "another device": lambda: setting(torch.set_default_device, "meta", None),
    "autocast": lambda: torch.autocast("cpu"),
    "inference mode": torch.inference_mode,
}


@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize("algo", AGENTS)
def test_torchs_global_state_changes_nothing_at_load_or_at_a_call(algo, state, runs):
    def results(policy):
        sampled = act(policy, seen, explore=True, seed=0)
        policy.reset([True])
        return sampled, repr(policy(seen[0])), algo in ("sac", "td3") or repr(policy.scores(seen[0]))

    seen, before = observations(algo, 3), greenroom.load(runs[algo])
    expected = results(before)
    with STATES[state]():
        inside = greenroom.load(runs[algo])
        assert results(inside) == results(before) == expected
    assert results(inside) == expected


@pytest.mark.slow
def test_a_followed_policy_with_nested_actions_explores_and_scores_under_float64(processes):
    address, env = f"127.0.0.1:{free_port()}", Parts(MIXED, "mirrored")
    settings = flags(**small("ppo", steps="1e9"), **{"env_args.mask": "mirrored"})
    source = f"{composite.__file__}:Parts"
    processes.start("learner", source, "--algo=ppo", f"--bind={address}", "--run-dir=run", *settings)
    processes.start("actor", "--learner", address)
    with STATES["float64"](), greenroom.follow(address, timeout=120) as policy:
        first = policy.module
        policy.wait_for(policy.version + 2, 120)
        assert policy.module is not first
        observation, info = env.reset(seed=0)
        assert policy.scores(observation, info["action_mask"])["tool"].sum() == pytest.approx(1)
        env.step(policy(observation, info["action_mask"], explore=True, seed=0))
