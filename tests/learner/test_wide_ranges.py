"""A wide action range is used whole, except by what was trained when it counted as unbounded."""

import json

import numpy as np
import pytest
from gymnasium import spaces

import greenroom
from greenroom.actor.envs.describe import describe
from greenroom.common.spaces import actions as action_spaces
from support.envs import Sampled
from support.rig import small, train_briefly

WIDE = spaces.Box(0, 200_000, (1,))


@pytest.mark.parametrize(
    ("algo", "space"),
    [
        ("sac", WIDE),
        ("ppo", spaces.Box(-1e15, 3e15, (1,), np.float64)),
        ("td3", spaces.Box(0, 2**31 - 1, (1,), np.int32)),
    ],
    ids=str,
)
def test_a_finite_range_is_explored_whole(algo, space):
    env = Sampled(action_space=space)
    train_briefly(env, algo, **({} if algo == "ppo" else {"warmup_steps": 150}))
    fractions = (np.ravel(env.actions) - space.low) / (space.high - space.low)
    assert fractions.min() < 0.1 < 0.9 < fractions.max()


def test_a_stand_in_for_infinity_stays_unbounded_beside_a_wide_range():
    high = np.float32([2e5, 1e20, 1e30, np.finfo(np.float32).max, np.inf, 1])
    actions = describe(Sampled(action_space=spaces.Box(-high, high))).actions
    assert actions.bounded().tolist() == [True, False, False, False, False, True]


def test_only_a_run_that_needs_the_whole_range_describes_itself_in_a_new_way():
    """Actors and followers of the first release refuse a field that they do not know."""

    def is_new(space, **settings):
        run = train_briefly(Sampled(action_space=space), "sac", steps=48, **settings)
        return "wide" in json.loads(greenroom.load(run.dir).module.spec.model_dump_json())["spaces"]["actions"]

    assert is_new(WIDE)
    assert not is_new(WIDE, action_limit=5)
    assert not is_new(spaces.Box(0, 100_000, (1,)))


def test_a_run_that_took_the_range_for_unbounded_goes_on_doing_so(monkeypatch):
    with monkeypatch.context() as old:
        old.setattr(action_spaces, "LARGEST_BOUND", 0)
        run = train_briefly(Sampled(action_space=WIDE), "ppo")
    resumed, inheriting, scored = (Sampled(action_space=WIDE) for _ in range(3))
    greenroom.train(resumed, "ppo", actors=0, quiet=True, run_dir=run.dir, resume=True, **small("ppo", steps=320))
    train_briefly(inheriting, "ppo", init_from=run.dir)
    greenroom.evaluate(greenroom.load(run.dir), scored, episodes=2)
    assert all(0 < np.max(env.actions) < 10 for env in (resumed, inheriting, scored))
