"""Learning does not depend on an env's units, and outlives an outlier."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import greenroom
from greenroom.learner.algorithms.moments import RunningMoments
from greenroom.learner.algorithms.registry import ALGORITHMS
from greenroom.proto.data_pb2 import Episodes
from support.cases import slow_unless
from support.envs import Numbered
from support.reopen import reopened
from support.rig import Rig, small
from support.scaled import Follow

REPLAYED = {"hidden": [32], "warmup_steps": 200, "steps": 1000, "updates_per_step": 0.4, "learning_rate": 5e-3}
REPLAYED |= {"batch_size": 64, "n_step": 1, "gamma": 0.5}
ON_POLICY = {"hidden": [32], "rollout_steps": 16, "steps": 5000, "learning_rate": 1e-2, "gamma": 0.5}
RECIPES = {
    name: REPLAYED if "prioritized" in x.settings_type.model_fields else ON_POLICY for name, x in ALGORITHMS.items()
}
RECIPES["ppo"] = ON_POLICY | {"steps": 2500}
RECIPES["r2d2"] = REPLAYED | {"sequence_steps": 4, "burn_in_steps": 0, "batch_size": 16, "state_size": 16}
RECIPES["dreamer"] = {"hidden": [32], "warmup_steps": 200, "steps": 1400, "updates_per_step": 0.25, "sequence_steps": 4}
RECIPES["dreamer"] |= {"n_step": 2, "gamma": 0.5, "state_size": 16, "latents": 4, "classes": 4, "learning_rate": 1e-2}
GOOD = 0.6


def train(algo, more=None, **env_args):
    if "discrete" not in ALGORITHMS[algo].action_kinds:
        env_args.setdefault("action_range", (-1, 1))
    chosen = RECIPES[algo] | {"seed": 1, "eval_every_steps": 0, "deterministic": True} | (more or {})
    return greenroom.train(Follow, algo, env_args=env_args, **chosen)


def score(run, **env_args):
    return greenroom.evaluate(run.dir, episodes=30, env_args={"glitch": None} | env_args).info["score"]


def units(exponents, shifts):
    return st.tuples(st.sampled_from(exponents).map(lambda exponent: 10.0**exponent), st.sampled_from(shifts))


@pytest.mark.parametrize("algo", slow_unless(ALGORITHMS, "dqn", "sac", "ppo"))
def test_an_agent_learns_in_any_units(algo):
    @settings(max_examples=3, phases=[Phase.generate])
    @given(units([-7, 9, -20, 3], [300, 0, -5]), units([5, -4, -12, 20], [-100, 0, 20]), units([5, -3, 8], [1, 0, -9]))
    def check(seen, paid, acted):
        ranged = "discrete" not in ALGORITHMS[algo].action_kinds or (algo == "ppo" and acted[1])
        action_range = {"action_range": (acted[0] * (acted[1] - 1), acted[0] * (acted[1] + 1))} if ranged else {}
        assert score(train(algo, seen=seen, paid=paid, **action_range)) > GOOD

    check()


def test_without_scaling_sac_learns_nothing_from_tiny_rewards():
    assert score(train("sac", {"scale_rewards": False}, paid=(1e-6, 0))) < GOOD / 2


@pytest.mark.parametrize("algo", slow_unless(ALGORITHMS, "c51", "a2c"))
@pytest.mark.parametrize(
    "glitch", [(3, "observation", 1e4), (70, "observation", -3e38), (3, "reward", 3e38), (70, "reward", 1e9)], ids=str
)
def test_one_outlier_is_named_and_learning_goes_on(algo, glitch, capsys):
    assert score(train(algo, glitch=glitch)) > GOOD
    assert "outlier" in capsys.readouterr().out


def test_an_outlier_can_be_left_alone():
    transform = scaler_after([1.0, -1.0] * 500 + [1e6], clip_outlier_rewards=False).transform()
    assert transform(np.float32([1e6])) == 1e6


def test_an_outlier_in_the_journal_does_no_harm_to_a_resume():
    run = train("sac", {"steps": 300, "run_dir": "run"}, glitch=(20, "reward", 1e30))
    greenroom.train(Follow, resume=True, run_dir="run", steps=1000)
    assert score(run) > GOOD


@pytest.mark.parametrize("later", [(1e5, 0), (1e-4, 0), (1, 1e4)], ids=str)
def test_a_lasting_change_of_scale_is_followed(later):
    run = train("a2c", {"steps": 12_000, "learning_rate_decay": 0}, change_at=150, later=later)
    assert score(run, seen=later, change_at=None) > GOOD


def test_ordinary_values_and_rare_flags_have_their_plain_moments():
    rng, moments = np.random.default_rng(0), RunningMoments((3,))
    values = np.stack([rng.normal(5, 2, 6000), rng.exponential(size=6000), np.arange(6000) % 300 == 299], 1)
    assert all(moments.add(batch) is None for batch in np.split(values, 50))
    np.testing.assert_allclose([moments.mean, moments.variance], [values.mean(0), values.var(0)])


def scaler_after(rewards, **settings):
    rig = Rig(Numbered, "dqn", **small("dqn", **settings))
    rewards = np.concatenate([np.zeros(rig.layout.overlap), rewards])[:, None].astype(np.float32)
    rig.trainer.rewards.add({"reward": rewards, "first": np.zeros(rewards.shape, bool)})
    return rig.trainer.rewards


@pytest.mark.parametrize(("times", "learned"), [(4, 30), (5, 1e6)])
def test_a_large_reward_counts_in_full_once_it_recurs(times, learned):
    transform = scaler_after([1.0, -1.0] * 500 + [1e6] * times, scale_rewards=False).transform()
    assert transform(np.float32([1, 1e6])).tolist() == [1, learned]


@pytest.mark.parametrize(
    "rewards", [[1.0] * 99, [0.0] * 99 + [1.0], [-16.0, -0.1, -6.0] * 33, [-2.0, 1.0] * 50 + [-100.0]]
)
def test_ordinary_rewards_are_learned_from_as_they_are(rewards):
    assert scaler_after(rewards).transform()(np.float32(rewards)).tolist() == np.float32(rewards).tolist()


@pytest.mark.parametrize(("pay", "goal"), [(1, 1), (1e6, 8), (1e-6, 8)])
def test_the_first_goal_among_small_step_costs_sets_the_unit(pay, goal):
    scaler = scaler_after([-0.001 * pay] * 500)
    scaler.transform()
    scaler.add({"reward": np.full((4, 1), pay, np.float32), "first": np.zeros((4, 1), bool)})
    assert scaler.transform()(np.float32([pay])) == pytest.approx(goal)


def test_huge_rewards_that_recur_get_a_warning_and_costs_that_fall_towards_0_do_not(caplog):
    scaler_after([-0.001] * 750 + [-10.0] * 250).transform()
    assert not caplog.text
    scaler_after([1.0] * 1000 + [1e9] * 8).transform()
    assert "1e+09 recur" in caplog.text


def test_an_outlier_in_an_evaluation_decides_neither_the_best_policy_nor_the_end(capsys):
    class Lucky(Follow):
        def __init__(self, env_index):
            super().__init__(glitch=(2, "reward", 1e9) if env_index == 8 else None)  # the first that evaluates

    run = greenroom.train(Lucky, "a2c", stop_at_return=99, **ON_POLICY | {"steps": 2500})
    assert max(line.get("eval_return", 0) for line in run.metrics) > 1e6
    assert (run.summary["best_return"] <= 5, run.summary["env_steps"] >= 2500) == (True, True)
    assert "outlier reward" in capsys.readouterr().out


def test_a_deterministic_run_with_heavy_tails_does_not_depend_on_when_checkpoints_fall():
    class Cauchy(Follow):
        def observe(self):
            return super().observe() + self.np_random.standard_cauchy()

    settings = small("dqn", warmup_steps=300, steps=400, deterministic=True)
    runs = [greenroom.train(Cauchy, "dqn", checkpoint_every_seconds=x, **settings) for x in (30, 1e-4)]
    np.testing.assert_array_equal(*(greenroom.load(run.dir, "last").scores([0.5]) for run in runs))


def test_an_offset_is_subtracted_only_while_episodes_have_one_length(caplog):
    scaler, late = scaler_after([999.0, 1000.0, 1001.0] * 33), scaler_after([999.0, 1000.0, 1001.0] * 33)
    for each in (scaler, late):
        each.add_episodes(Episodes(count=2, length_sum=20))
    assert scaler.transform().offset == 1000
    for each in (scaler, late):
        each.add_episodes(Episodes(count=1, length_sum=9))
    assert scaler.transform().offset == late.transform().offset == 0
    assert caplog.text.count("subtract the offset in the env") == 1


@pytest.mark.parametrize("algo", ["dqn", "c51"])
def test_q_values_are_in_the_envs_units_after_a_warm_start_too(algo):
    first = train(algo, {"gamma": 0, "run_dir": "first"}, paid=(1e-5, 0))
    second = train(algo, {"gamma": 0, "steps": 220, "init_from": first.dir, "learning_rate": 1e-6}, paid=(1e-5, 0))
    for run in (first, second):
        assert greenroom.load(run.dir).scores([0.6]) == pytest.approx([-1e-5, 1e-5], rel=0.2)


def test_a_resume_keeps_the_units():
    train("dqn", {"steps": 300, "run_dir": "run"}, paid=(1e-3, 50))
    with reopened("run", steps=400) as run:
        transform = run.trainer.rewards.transform()
    assert sorted(abs(transform(np.float32([0.049, 0.051])))) == pytest.approx([0, 1], abs=1e-3)
