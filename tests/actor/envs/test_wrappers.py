import json
import shutil
from functools import partial
from pathlib import Path

import gymnasium as gym
import pytest

import greenroom
from greenroom import UsageError
from greenroom.actor.envs.build import env_factory
from greenroom.arguments import from_flags, gather
from greenroom.learner.config.wrappers import parse_wrappers
from support import user_envs
from support.envs import Masked, Sampled
from support.processes import flags
from support.rig import small, train_briefly
from support.user_envs import Paid, Scaled
from support.user_files import own_imports, write  # noqa: F401

SCALED = "support.user_envs:Scaled"


def score(*arguments, **options):
    return greenroom.evaluate(*arguments, episodes=1, **options).mean_return


@pytest.mark.parametrize(
    "written",
    [
        f"{SCALED}(factor=3)",
        f" {SCALED} ( factor = 3, ) ",
        "support.user_envs.Scaled(3)",
        [{"name": SCALED, "args": {"factor": 3}}],
        partial(Scaled, factor=3),
        [(Scaled, {"factor": 3})],
        (SCALED, {"factor": 3}),
        [partial(Scaled, factor=2), f"{SCALED}(factor=1, plus=1)"],
    ],
    ids=range(8),
)
def test_a_wrapper_may_be_written_in_several_ways(written):
    entries = json.loads(json.dumps(parse_wrappers(written)))
    assert parse_wrappers(entries) == entries
    assert score(lambda observation: 0, Paid, wrappers=entries) == 3


def test_flags_and_a_config_file_give_the_same_wrappers(tmp_path):
    typed = ["FlattenObservation", "w (1)/a.py:W(size=(2, 3), on=true, mode=fast, text='1e3', n=1e3)"]
    write("c.toml", f"wrappers = {json.dumps(typed)}")
    arguments = {"size": {"$python": "tuple", "value": [2, 3]}, "on": True, "mode": "fast", "text": "1e3", "n": 1000}
    meant = [{"name": "gymnasium.wrappers:FlattenObservation"}, {"name": f"{tmp_path}/w (1)/a.py:W", "args": arguments}]
    assert gather("c.toml")["wrappers"] == from_flags(Path("c.toml"), [], wrappers=typed)["wrappers"] == meant


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("mine.py", "Cannot read the wrapper"),
        (f"{SCALED}(factor=3", "Cannot read the wrapper"),
        (f"{SCALED}(factor=open('x'))", "is code"),
        (f"{SCALED}(fator=3)", "Scaled cannot be called.*fator"),
        ("TimeLimit", "TimeLimit cannot be called.*max_episode_steps"),
        ("FlatenObservation", "no 'FlatenObservation'.*FlattenObservation"),
        ("builtins:id", "should return a gymnasium.Env"),
        ([{"class": SCALED}], "A table in wrappers"),
        (3, "not a wrapper"),
    ],
)
def test_a_wrong_wrapper_is_explained(written, message):
    with pytest.raises(UsageError, match=message):
        env_factory(Paid, {}, parse_wrappers(written))(0)


@pytest.mark.slow
def test_wrappers_reach_actors_check_and_evaluate_from_the_command_line(processes):
    env, file = f"{user_envs.__file__}:Paid", f"{user_envs.__file__}:Scaled(factor=3)"
    wrappers = ["--wrapper", file, "--wrapper", "gymnasium.wrappers:ReshapeObservation(shape=(2, 1))"]
    check = processes.start("check", env, *wrappers, "--wrapper", "NormalizeReward")
    settings = flags(**small("ppo"), **{"eval_env_args.amount": 2})
    processes.start("train", env, "--actors", 1, "--run-dir", "run", *wrappers, *settings).ends_with(0)
    assert greenroom.Run("run").summary["final_return"] == 6
    printed = processes.start("evaluate", "run", "--explore", "--episodes", 1).ends_with(0).stdout
    assert printed.splitlines() == ["Mean return 6 over 1 episode.", "Mean is_success: 1"]
    assert "vector (2, 1)" in check.ends_with(0).stdout
    assert "NormalizeReward keeps running statistics" in check.stdout


def test_wrappers_belong_to_the_run():
    run = train_briefly(Paid, "ppo", run_dir="run", wrappers=[Scaled, partial(Scaled, factor=1, plus=1)])
    assert train_briefly(Paid, "ppo", run_dir="run", resume=True, steps=256).summary["final_return"] == 3
    assert [score(run, env) for env in (None, Paid(), Scaled(Scaled(Paid()), 1, 1))] == [3, 3, 3]
    assert score(run, wrappers=[]) == 1
    lone = shutil.copy(run.dir / "last.safetensors", "lone")
    with pytest.raises(UsageError, match=rf"wrappers are code, {SCALED}"):
        score(lone, Paid)
    assert (score(lone, Paid, wrappers=Scaled), score(greenroom.load(lone, allow_imports=True))) == (2, 3)


def test_init_from_takes_the_wrappers_of_a_run_folder_but_not_of_a_lone_file():
    run = train_briefly(Paid, "ppo", wrappers=Scaled)
    assert train_briefly(Paid, "ppo", init_from=run.dir).summary["final_return"] == 2
    with pytest.raises(UsageError, match="wrappers are code"):
        train_briefly(Paid, "ppo", init_from=run.dir / "last.safetensors")


def test_a_wrapper_from_the_script_keeps_the_run_in_this_process():
    run = greenroom.train(Paid, "ppo", actors=1, quiet=True, wrappers=lambda env: Scaled(env, 5), **small("ppo"))
    assert (run.summary["actors"], run.summary["final_return"], score(run)) == (0, 5, 5)


def test_a_video_is_of_the_wrapped_env():
    imageio = pytest.importorskip("imageio.v2")
    run = train_briefly(Paid, "ppo", env_args={"shape": [64]}, wrappers="ReshapeObservation(shape=(8, 8))")
    greenroom.evaluate(run, episodes=1, video="a.gif")
    assert len(imageio.mimread("a.gif")) == 3


@pytest.mark.parametrize("via", ["info", "key", "method"])
def test_a_mask_is_obeyed_through_wrappers(via):
    run = train_briefly(Masked, "dqn", env_args={"via": via}, wrappers=["FlattenObservation", Scaled])
    assert greenroom.load(run)._current().info.policy.spaces.masked


def test_a_time_limit_is_seen_through_wrappers():
    wrappers = [partial(gym.wrappers.TimeLimit, max_episode_steps=2100), Scaled]
    scores = greenroom.evaluate(lambda observation: 0, partial(Sampled, length=9999), episodes=1, wrappers=wrappers)
    assert (scores.mean_length, scores.capped) == (2100, 0)


def test_ids_that_a_package_registers_only_on_request_are_found():
    write("lazy.py", "import gymnasium\ndef register_envs(): gymnasium.register('Lazy/It-v0', 'support.envs:Sampled')")
    assert env_factory("lazy:Lazy/It-v0", {"length": 3})(0).unwrapped.length == 3
