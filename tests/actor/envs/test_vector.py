import gymnasium as gym
import numpy as np
import pytest

import greenroom
from greenroom import UsageError
from greenroom.actor.collector import Collector
from greenroom.actor.envs.vector import VectorEnvs
from greenroom.actor.envs.watchdog import Watchdog
from support.envs import Numbered
from support.rig import Rig, small, train_briefly


def both_ways():
    """A rig with separate envs, and a collector on a vector of the same envs."""
    rig = Rig(Numbered, "dqn", **small("dqn", envs_per_actor=3, n_step=1))
    group = VectorEnvs(gym.vector.SyncVectorEnv([lambda n=n: Numbered(n) for n in range(3)]), rig.spaces, Watchdog())
    group.start([0])
    return rig, rig.actor([Numbered(n) for n in range(3)]), Collector(group, rig.acting, rig.layout, seed=0)


def test_a_vector_env_gives_the_rows_that_separate_envs_give():
    rig, separate, vector = both_ways()
    for _ in range(4):
        expected, found = rig.collect(separate), rig.collect(vector)
        for name in expected.keys() - {"action"}:
            np.testing.assert_array_equal(found[name], expected[name], name)


def test_an_env_that_was_left_out_of_a_chunk_gives_no_false_transition():
    rig, _, vector = both_ways()
    for columns in (3, 1, 3, 2, 1, 3, 3):
        chunk = rig.collect(vector, columns)
        valid = ~chunk["last"][:-1]
        assert (np.diff(chunk["obs0"], axis=0)[valid] == [0, 0, 1]).all()
        assert valid.any()


def test_both_batches_advance_any_subset_of_their_envs_and_truncate_an_episode():
    _, separate, vector = both_ways()
    for envs in (separate.envs, vector.envs):
        before = envs.row["obs0"].copy()
        envs.advance(np.zeros(3, int), [2, 0])
        assert (envs.row["obs0"] - before)[:, -1].tolist() == [1, 0, 1]
        assert envs.truncate(2).length == 1
        assert envs.row["last"][2]
        envs.advance(np.zeros(3, int), [2])
        assert envs.row["first"][2]


def test_cart_poles_own_vector_form_learns():
    run = greenroom.train("CartPole-v1", "ppo", actors=0, vector_env=True, stop_at_return=200, seed=1, quiet=True)
    assert run.summary["final_return"] >= 200


def test_an_env_without_one_is_refused():
    with pytest.raises(UsageError, match="vector_entry_point"):
        train_briefly("Pendulum-v1", "sac", vector_env=True)
