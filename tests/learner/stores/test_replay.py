"""Prioritized replay, with each of the samplers."""

import numpy as np
import pytest

from support.envs import Numbered
from support.rig import Rig

pytestmark = pytest.mark.usefixtures("either_sampler")


def two_windows(**settings):
    """A full replay of two one-step windows, whose keys are 0 and 1."""
    sizes = {"n_step": 1, "column_steps": 1, "replay_capacity": 2, "envs_per_actor": 1, "warmup_steps": 0}
    rig = Rig(lambda: Numbered(lengths=(999,)), "dqn", **sizes | {"priority_alpha": 1.0} | settings)
    rig.collect()
    rig.collect()
    return rig, rig.store.replay


def shares(replay, beta=1.0):
    """Each key's share of a large draw, and its weight relative to the largest."""
    windows, keys = replay.sample(1, 4000, beta)
    return {
        key: ((keys == key).mean(), windows.weight[keys == key][0] / windows.weight.max()) for key in np.unique(keys)
    }


@pytest.mark.parametrize(
    ("alpha", "beta", "priorities", "weight"), [(1.0, 1.0, [1, 3], 1 / 3), (0.5, 0.5, [1, 9], 3**-0.5)]
)
def test_windows_are_drawn_and_weighted_by_their_priorities(alpha, beta, priorities, weight):
    _, replay = two_windows(priority_alpha=alpha)
    replay.feedback(np.array([0, 1]), np.array(priorities, np.float32))
    np.testing.assert_allclose(list(shares(replay, beta).values()), [(0.25, 1), (0.75, weight)], atol=0.01)


def test_uniform_replay_ignores_priorities():
    _, replay = two_windows(prioritized=False, priority_alpha=0.6)
    replay.feedback(np.array([0, 1]), np.array([1.0, 9.0]))
    np.testing.assert_allclose(list(shares(replay).values()), [(0.5, 1), (0.5, 1)], atol=0.03)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_priority_that_is_not_finite_is_passed_over(poison):
    _, replay = two_windows()
    replay.feedback(np.array([0, 1]), np.array([poison, 3.0]))
    assert shares(replay)[0][0] == pytest.approx(0.25, abs=0.01)


def test_a_late_priority_does_not_land_on_the_window_that_took_the_slot():
    rig, replay = two_windows()
    rig.collect()
    replay.feedback(np.array([0]), np.array([1000.0]))
    assert {key: round(share, 1) for key, (share, _) in shares(replay).items()} == {1: 0.5, 2: 0.5}


def test_new_windows_enter_at_a_recent_maximum_and_not_the_all_time_one():
    rig, replay = two_windows()
    replay.feedback(np.array([1]), np.array([1000.0]))
    for _ in range(1000):
        replay.feedback(np.array([1]), np.array([2.0]))
    rig.collect()
    assert shares(replay)[2][0] == pytest.approx(0.5, abs=0.01)


def test_each_batch_of_a_draw_spans_the_replay_and_survives_the_next_draw():
    _, replay = two_windows()
    replay.feedback(np.array([0, 1]), np.array([1.0, 3.0]))
    windows, keys = replay.sample(8, 16, 1.0)
    kept = windows.weight.copy(), keys.copy()
    replay.feedback(np.array([0, 1]), np.array([3.0, 1.0]))
    replay.sample(8, 16, 1.0)
    assert (keys == 0).sum(1).tolist() == [4] * 8
    np.testing.assert_equal((windows.weight, keys), kept)


def test_beta_is_annealed_to_one_over_the_run():
    rig, betas = (
        Rig(Numbered, "dqn", priority_beta=0.2, steps=2000, warmup_steps=0, hidden=[], updates_per_step=0.1),
        [],
    )
    sample = rig.store.replay.sample
    rig.store.replay.sample = lambda updates, size, beta: betas.append(beta) or sample(updates, size, beta)
    rig.run()
    assert betas == sorted(betas)
    assert (betas[0], betas[-1]) == pytest.approx((0.2, 1), abs=0.05)
