"""What a run gives its envs: arguments, evaluation's own arguments, and the curriculum."""

import shutil
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import greenroom
from greenroom import UsageError
from greenroom.common.values import read_config
from support.envs import Sampled
from support.rig import small, train_briefly
from support.user_envs import Exacting, Paid, Scaled, Taught

pytestmark = pytest.mark.filterwarnings("ignore:With the change of")


def returns(run, key):
    return {line[key] for line in run.metrics if line.get(key) is not None}


def score(*arguments, **options):
    return greenroom.evaluate(*arguments, episodes=1, **options).mean_return


def test_python_values_in_a_partial_and_in_env_args_reach_an_actor_a_resume_and_evaluate():
    env = partial(Exacting, {0: 0.0, 1: 3.0}, size=(1, 2), folder=Path("maps"))
    env_args = {"weights": np.int8([1, 2]), "function": Scaled}
    run = greenroom.train(env, "ppo", actors=1, run_dir="run", env_args=env_args, **small("ppo"))
    assert (run.summary["actors"], run.summary["final_return"], score(run)) == (1, 3, 3)
    assert train_briefly(Exacting, "ppo", config="run/config.toml").summary["final_return"] == 3
    resumed = train_briefly(Exacting, "ppo", run_dir="run", resume=True, steps=256, env_args={"table": {1: 4.0}})
    assert resumed.summary["final_return"] == 4
    lone = shutil.copy(run.dir / "last.safetensors", "lone")
    with pytest.raises(UsageError, match=r"argument.*user_envs:Scaled.*allow-imports"):
        score(lone, Exacting)
    assert score(lone, Exacting, env_args={"function": Scaled}) == score(greenroom.load(lone, allow_imports=True)) == 4


def test_an_argument_that_cannot_be_sent_keeps_the_run_in_this_process(capsys, monkeypatch):
    class Amount:
        def __float__(self):
            return 6.0

    run = greenroom.train(partial(Paid, amount=Amount()), "ppo", actors=2, **small("ppo"))
    assert "env_args.amount cannot be sent to other processes" in capsys.readouterr().out
    assert run.summary["final_return"] == score(run) == 6
    monkeypatch.setattr("greenroom.inference.evaluation_env.TRAINED_HERE", {})  # as in another process
    with pytest.raises(UsageError, match=r"env_args\.amount came from a script"):
        score(run)
    assert score(run, env_args={"amount": Amount()}) == 6


def test_nested_arguments_are_merged_by_evaluate_and_by_a_resume():
    run = train_briefly(Paid, "ppo", run_dir="run", env_args={"config": {"fee": 0.5, "n": 20}})
    assert score(run, env_args={"config": {"n": 3}}) == 3.5
    resumed = train_briefly(Paid, "ppo", run_dir="run", resume=True, steps=256, **{"env_args.config.n": 7})
    assert resumed.summary["final_return"] == 7.5


def test_evaluate_gives_the_runs_arguments_to_its_env_however_that_is_named():
    class Other(Paid):
        pass

    by_class = train_briefly(Paid, "ppo", env_args={"amount": 9})
    by_file = f"{Path(__file__).parents[2]}/support/user_envs.py:Paid"
    assert [score(by_class, env) for env in (Paid, by_file, partial(Paid, 4), Other, Paid())] == [9, 9, 4, 1, 1]
    assert score(train_briefly(Other, "ppo", env_args={"amount": 8}), Other) == 8


def test_evaluation_uses_eval_env_args_and_training_does_not():
    settings = {"env_args": {"config": {"fee": 0.5, "n": 20}}, "eval_env_args.config.n": 2, "eval_every_steps": 64}
    run = train_briefly(Paid, "ppo", run_dir="run", **settings)
    assert (returns(run, "train_return"), returns(run, "eval_return")) == ({20.5}, {2.5})
    assert (score(run), score(run, env_args={"config": {"n": 20}})) == (2.5, 20.5)
    run = train_briefly(Paid, "ppo", run_dir="run", resume=True, steps=256, eval_env_args={"config": {"fee": 0}})
    assert run.summary["final_return"] == run.summary["best_return"] == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"eval_env_args": {"amount": 2}, "eval_envs": 0}, "eval_envs is 0"),
        ({"eval_env_args": {"amuont": 2}}, "arguments do not fit.*amuont"),
        ({"eval_env_args": {"shape": [3]}}, r"With eval_env_args.*\(3,\)"),
    ],
)
def test_eval_env_args_that_cannot_work_are_refused_at_the_start(settings, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        train_briefly(Paid, "ppo", run_dir="run", **settings)
    assert not list(tmp_path.iterdir())


def test_evaluation_never_falls_back_on_training_envs_that_have_other_arguments():
    def only_two(env_index, amount=1):
        if env_index > 1:
            raise OSError("no licence")
        return Paid(amount)

    with pytest.raises(UsageError, match=r"eval_env_args.*no licence"):
        train_briefly(only_two, "ppo", eval_env_args={"amount": 2})


def test_a_curriculum_is_told_between_training_episodes_through_wrappers_and_after_a_resume():
    settings = {"run_dir": "run", "env_args": {"log": "told"}, "wrappers": [Scaled], "eval_every_steps": 64}
    run = train_briefly(Taught, "ppo", **settings)
    times, progress, scores = zip(*(line.split() for line in Path("told").read_text().splitlines()), strict=True)
    assert set(times[2:]) == {"2"}  # the first two follow the reset that finds the spaces
    assert list(progress) == sorted(progress)
    assert (float(progress[0]), float(progress[-1]) > 0.8) == (0, True)
    assert (scores[0], scores[-1]) == ("None", "-2.0")
    assert returns(run, "eval_return") == {-2}
    Path("told").unlink()
    train_briefly(Taught, "ppo", resume=True, steps=320, **settings)
    _, first_progress, first_score = Path("told").read_text().splitlines()[0].split()
    assert (float(first_progress) >= 0.5, first_score) == (True, "-2.0")


def test_a_table_of_features_need_not_be_taken_for_an_image():
    def kinds(run):
        return [leaf.kind for leaf in greenroom.load(run)._current().info.policy.spaces.leaves]

    run = train_briefly(Paid, "ppo", env_args={"shape": [30, 8]}, images=False)
    assert (kinds(run), score(run)) == (["vector"], 1)
    assert read_config(run.dir / "config.toml")["images"] is False
    space = gym.spaces.Dict(Camera=gym.spaces.Box(0, 255, (8, 8), np.uint8), table=gym.spaces.Box(0, 1, (30, 8)))
    assert kinds(train_briefly(lambda: Sampled(space), "ppo", images="Camera")) == ["image", "vector"]
    with pytest.raises(UsageError, match=r"images names 'camera'.*are: Camera, table"):
        train_briefly(lambda: Sampled(space), "ppo", images=["camera"])


def test_any_function_can_be_evaluated_on_the_episodes_that_a_trained_policy_gets():
    run = train_briefly("CartPole-v1", "ppo")
    policy = greenroom.load(run)
    wrapped = greenroom.evaluate(lambda observation: policy(observation), "CartPole-v1", episodes=4, seed=3)
    assert wrapped == greenroom.evaluate(policy, episodes=4, seed=3)
    assert greenroom.evaluate(lambda observation: 0, Paid(), episodes=2).info == {"is_success": 1}
    assert greenroom.evaluate(lambda observation: 0, Paid, episodes=2, max_steps=1).capped == 2
    with pytest.raises(UsageError, match="no env of its own"):
        greenroom.evaluate(lambda observation: 0)


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_explore_samples_actions_repeatably(algo):
    run = train_briefly(Sampled, algo, env_args={"length": 40})
    greedy, sampled, again = (greenroom.evaluate(run, episodes=5, explore=x).returns for x in (False, True, True))
    assert greedy != sampled == again
