"""Envs that break their own spaces, give NaN or raise."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import greenroom
from greenroom import RunError, UsageError
from support.envs import Odd, Sampled, Troubled
from support.reopen import reopened
from support.rig import Rig, small, train_briefly


def test_a_wrong_shape_on_the_fifth_reset_names_the_key_and_both_shapes():
    env = Odd(
        lambda n, result: ({"arm": np.zeros(3)}, {}) if n == 5 else result,
        observation_space=spaces.Dict(arm=spaces.Box(-1, 1, (2,))),
    )
    with pytest.raises(UsageError, match=r"reset\(\).*observation\['arm'\] should have shape \(2,\), but has \(3,\)"):
        train_briefly(env, "dqn")


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: gym.wrappers.TimeLimit(env, 9)])
def test_the_old_four_item_step_is_told_how_to_convert(wrap):
    with pytest.raises(UsageError, match="old four items"):
        train_briefly(wrap(Odd(step=lambda n, result: (*result[:3], {}))), "dqn")


@pytest.mark.parametrize(
    ("spoil", "named"),
    [(lambda o, r: (o * np.nan, r), "observation"), (lambda o, r: (o, np.inf), "the reward")],
    ids=["observation", "reward"],
)
def test_one_nan_or_infinity_is_left_out_named_and_counted(spoil, named, capsys):
    env = Odd(step=lambda n, result: (*spoil(*result[:2]), *result[2:]) if n == 30 else result)
    run = greenroom.train(env, "dqn", **small("dqn"))
    assert (run.summary["status"], run.summary["env_faults"], run.summary["refused_chunks"]) == ("finished", 1, 0)
    assert f"NaN or infinity in {named}" in capsys.readouterr().out


def test_a_break_for_nan_is_not_recorded_as_terminal():
    def make_env():
        return Odd(step=lambda n, result: (result[0] * np.nan, *result[1:]) if n == 3 else result, length=99)

    chunk = Rig(make_env, "dqn", **small("dqn", n_step=1)).collect()
    assert np.flatnonzero(chunk["last"][:, 0]).tolist() == [2]
    assert not chunk["terminal"].any()


def test_nan_that_persists_fails_the_run():
    with pytest.raises(RunError, match=r"in a row have broken\. The env gave NaN or infinity in the reward"):
        train_briefly(Odd(step=lambda n, result: (result[0], np.nan, *result[2:])), "dqn")


def test_an_evaluation_plays_a_broken_episode_anew_and_does_not_score_it():
    def make_env():
        return Odd(step=lambda n, result: (result[0], np.nan if n % 11 == 0 else -1, *result[2:]))

    scores = greenroom.evaluate(train_briefly(Sampled, "dqn").dir, make_env, episodes=40)
    assert (scores.returns, scores.faults > 0) == ([-7] * 40, True)


def test_an_env_that_raises_now_and_then_is_rebuilt_and_the_break_is_not_terminal(capsys):
    run = greenroom.train(lambda: Troubled(after=30), "dqn", run_dir="run", **small("dqn", eval_every_steps=0))
    assert (run.summary["status"], run.summary["env_faults"] >= 4) == ("finished", True)
    assert "ZeroDivisionError: the simulator fell over" in capsys.readouterr().out
    with reopened("run", steps=999) as job:
        rows = job.trainer.store.replay._rings
    first, last, terminal = (rows[name][:20] for name in ("first", "last", "terminal"))
    broken = first[:, :-1] & last[:, 1:] & ~last[:, :-1]  # the 30th step is the second of the fifth episode
    assert broken.any()
    assert not terminal[:, 1:][broken].any()


@pytest.mark.parametrize("error", [ZeroDivisionError("fell over"), SystemExit(0)], ids=["raises", "exits"])
def test_an_env_that_always_raises_ends_the_run_with_its_own_traceback(error):
    def fall(n, result):
        raise error

    with pytest.raises(RunError, match=r"(?s)in a row have broken.*in fall\n"):
        train_briefly(lambda: Odd(step=fall), "dqn", envs_per_actor=1)
