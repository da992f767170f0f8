"""From an env's step to an update's batch, against a naive reference."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from greenroom.learner.algorithms.actor_critic import whole_rollout
from greenroom.learner.algorithms.base import Moment
from greenroom.learner.algorithms.replayed import n_step_block
from support.envs import Numbered, Sampled
from support.rig import Rig, small

GAMMA = 0.5

lengths = st.lists(st.integers(1, 12), min_size=1, max_size=4)
turns = st.lists(st.tuples(st.integers(0, 2), st.integers(1, 3)), min_size=3, max_size=20)


def fleet(rig, episode_lengths):
    envs = [Numbered(index, episode_lengths) for index in range(9)]
    return envs, [rig.actor(envs[start : start + 3]) for start in (0, 3, 6)]


def naive_stack(env, episode, step, depth):
    return [[env, episode, max(0, step - back)] for back in reversed(range(depth))]


@given(
    lengths=lengths,
    turns=turns,
    n_step=st.integers(1, 5),
    column_steps=st.integers(1, 9),
    stack=st.integers(1, 4),
    capacity=st.sampled_from([7, 40, 10_000]),
    prioritized=st.booleans(),
)
def test_every_sampled_window_equals_the_naive_reference(
    lengths, turns, n_step, column_steps, stack, capacity, prioritized
):
    settings = {"n_step": n_step, "column_steps": column_steps, "frame_stack": stack, "replay_capacity": capacity}
    rig = Rig(Numbered, "dqn", **small("dqn", **settings, gamma=GAMMA, warmup_steps=0, prioritized=prioritized))
    envs, actors = fleet(rig, lengths)
    for actor, columns in turns:
        rig.collect(actors[actor], columns)
        windows, _ = rig.store.replay.sample(2, 16, beta=1.0)
        block = n_step_block(windows, rig.plan.algorithm, Moment(0, 0.0, None))
        for update, sample in zip(*np.nonzero(block["weight"]), strict=True):
            before, after = block["obs0"][update, :, sample].reshape(2, stack, 3).astype(int).tolist()
            index, episode, step = before[-1]
            env = envs[index]
            end = min(step + n_step, env.length(episode))
            terminated = end == env.length(episode) and env.terminates(episode)
            assert step < end
            assert before == naive_stack(index, episode, step, stack)
            assert after == naive_stack(index, episode, end, stack)
            assert block["action"][update, sample] == env.actions[episode, step]
            rewards = [GAMMA**k * env.reward(episode, step + 1 + k) for k in range(end - step)]
            assert block["reward"][update, sample] == sum(rewards)
            assert block["discount"][update, sample] == (0 if terminated else GAMMA ** (end - step))
    assert rig.counters.env_steps == sum(len(env.actions) for env in envs)


@given(lengths=lengths, turns=turns, rollout_steps=st.integers(1, 9))
def test_fresh_data_holds_every_step_exactly_once(lengths, turns, rollout_steps):
    rig = Rig(Numbered, "impala", rollout_steps=rollout_steps, rollout_envs=1, max_lag_updates=9, hidden=[4])
    (envs, actors), seen = fleet(rig, lengths), []
    for actor, columns in turns:
        rig.collect(actors[actor], columns)
        while draw := rig.trainer.draw():
            r_t, discount_t, valid_t = draw.windows.transitions(GAMMA)
            rows = draw.windows.take("obs0", draw.windows.index[:-1]).astype(int)
            for (index, episode, step), r, discount in zip(
                rows[valid_t], r_t[valid_t], discount_t[valid_t], strict=True
            ):
                env = envs[index]
                assert r == env.reward(episode, step + 1)
                assert discount == (0 if step + 1 == env.length(episode) and env.terminates(episode) else GAMMA)
                seen.append((index, episode, step))
    assert sorted(seen) == sorted((env.index, *key) for env in envs for key in env.actions)


@pytest.mark.parametrize("n_step", [1, 4])
def test_replay_has_one_window_for_each_step_that_is_far_enough_from_the_present(n_step):
    rig = Rig(Numbered, "dqn", **small("dqn", n_step=n_step, prioritized=False, steps=1000))
    env = Numbered(0, lengths=(1000,))
    actor = rig.actor([env])
    for _ in range(5):
        rig.collect(actor, 1)
    windows, keys = rig.store.replay.sample(1, 5000, beta=1.0)
    _, once = np.unique(keys[0], return_index=True)
    steps = windows.take("obs0", windows.starts[0, once])[windows.weight[0, once] > 0, 2]
    assert sorted(steps) == list(range(5 * 8 - (n_step - 1)))


def test_rebuilt_frame_stacks_equal_what_the_policy_saw_byte_for_byte():
    def make_env():
        return Sampled(spaces.Box(0, 255, (7, 6), np.uint8), length=5)

    rig, seen = Rig(make_env, "dqn", **small("dqn", frame_stack=4)), set()
    preprocess = rig.acting.preprocess.forward
    rig.acting.preprocess.forward = lambda x: seen.update(x.numpy().tobytes() for x in x["obs0"]) or preprocess(x)
    for _ in range(6):
        rig.collect()
    windows, _ = rig.store.replay.sample(1, 300, beta=1.0)
    stacks = windows.observations(windows.starts[windows.weight > 0])["obs0"]
    assert (stacks.dtype, stacks.shape[1:]) == (np.uint8, (4, 7, 6))
    assert len(stacks) > 200
    assert {stack.tobytes() for stack in stacks} <= seen


@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize(
    "actions", [spaces.Discrete(3), spaces.Box(-2, 3, (2,)), spaces.MultiDiscrete([2, 4])], ids=str
)
def test_the_learner_reproduces_the_actors_log_probabilities(actions, recurrent):
    settings = small("ppo", recurrent=recurrent, frame_stack=2, learning_rate=0.03)
    rig = Rig(lambda: Sampled(action_space=actions), "ppo", **settings).run()
    windows = rig.draw().windows
    rows = {name: torch.tensor(x) for name, x in whole_rollout(windows).items()}
    distribution = rig.algorithm.critic(rig.algorithm.policy, rows).distribution
    again = distribution.log_prob(torch.tensor(windows.take("action", windows.index))).detach().numpy()
    assert again[:-1].std() > 0.01
    np.testing.assert_allclose(again[:-1], windows.take("log_prob", windows.index[:-1]), atol=1e-5)


def test_the_learner_reproduces_the_actors_recurrent_state_across_chunks():
    settings = small("r2d2", sequence_steps=6, burn_in_steps=2, n_step=2, prioritized=False, steps=1000)
    rig = Rig(lambda: Numbered(lengths=(23, 4)), "r2d2", **settings | {"envs_per_actor": 1})
    for _ in range(8):
        rig.collect()
    windows, keys = rig.store.replay.sample(1, 2000, beta=1.0)
    _, order = np.unique(keys[0], return_index=True)
    index, states = windows.index[:3, 0, order], torch.tensor(windows.state[0, order])  # windows start 3 rows apart
    policy = rig.algorithm.policy
    inputs = policy.preprocess({name: torch.tensor(x) for name, x in windows.observations(index).items()})
    reached = policy.network.features(inputs, torch.tensor(windows.take("first", index)), states)[-1]
    assert states[3:].abs().amax(-1).min() > 0
    torch.testing.assert_close(reached[2:-1], states[3:])  # the first windows begin before the first row


def test_an_episodes_first_row_clears_the_recurrent_state():
    policy = Rig(Sampled, "r2d2", **small("r2d2")).acting
    row, first = {"obs0": torch.ones(2, 5)}, torch.tensor([True, False])
    from_zero = policy(row, first, policy.initial_state(2)).state["state"]
    from_noise = policy(row, first, {"state": torch.ones(2, 64)}).state["state"]
    assert torch.equal(from_zero[0], from_noise[0])
    assert not torch.equal(from_zero[1], from_noise[1])
