"""Promise 1: a program written against a release keeps working. The fixtures are that release's, and never change."""

import ast
import importlib
import json
import shlex
from pathlib import Path

import gymnasium
import pytest

import greenroom
from release.interface import interface
from support.processes import ROOT, flags, free_port, wait_for_status, wait_until
from support.rig import small, train_briefly

RELEASE = ROOT / "tests/fixtures/1f793bb"
EXAMPLES = RELEASE / "examples"
RUN_SETTINGS = {
    "steps": 64,
    "seed": 1,
    "device": "cpu",
    "threads": 1,
    "compile": "off",
    "deterministic": True,
    "stop_at_return": 999,
    "eval_every_steps": 32,
    "eval_episodes": 2,
    "eval_max_steps": 9,
    "eval_envs": 2,
    "vector_env": False,
    "env_timeout_seconds": 99,
    "checkpoint_every_seconds": 9,
    "journal": False,
    "env_args": {"sutton_barto_reward": True},
}
SUMMARY = {"status", "env_steps", "updates", "seconds", "best_return", "final_return", "device", "seed", "actors"}


@pytest.mark.parametrize("part", ["flags", "python", "protocol", "settings"])
def test_nothing_has_left_the_public_interface(part):
    released = json.loads((RELEASE / "interface.json").read_text())[part]
    assert len(released) > 50
    assert not set(released) - set(interface()[part])


@pytest.mark.parametrize("example", ["expected_sarsa.py", "plain_client.py"])
def test_every_name_that_a_released_example_imports_is_in_its_place(example):
    imports = [node for node in ast.parse((EXAMPLES / example).read_text()).body if isinstance(node, ast.ImportFrom)]
    own = [node for node in imports if node.module.startswith("greenroom")]
    assert own
    for node in own:
        module = importlib.__import__(node.module, fromlist=[name.name for name in node.names])
        assert all(hasattr(module, name.name) for name in node.names)


@pytest.mark.parametrize(
    ("env", "algo", "settings"),
    [
        ("CartPole-v1", f"{EXAMPLES}/expected_sarsa.py:ExpectedSarsa", {"temperature": 0.05}),
        ("CartPole-v1", "ppo", {"encoder": f"{EXAMPLES}/residual_encoder.py:ResidualEncoder"}),
        (f"{EXAMPLES}/catch.py:Catch", "dqn", {"env_args": {"size": 12}}),
        (f"{EXAMPLES}/no_velocity.py:cart_pole", "ppo", {"recurrent": True}),
    ],
    ids=["algorithm", "encoder", "catch", "no_velocity"],
)
def test_the_released_examples_train(env, algo, settings):
    assert train_briefly(env, algo, **settings).summary["updates"] > 0


def test_the_documented_python_calls_work():
    lines = []
    run = greenroom.train("CartPole-v1", "ppo", actors=0, quiet=True, on_metrics=lines.append, **RUN_SETTINGS)
    assert run.metrics == greenroom.Run(run.dir).metrics == lines
    assert run.summary.keys() >= SUMMARY
    assert {"env_steps", "updates", "seconds", "eval_return", "eval_env_steps"} <= set().union(*lines)
    policy, env = greenroom.load(run.dir, which="best"), gymnasium.make("CartPole-v1")
    policy.reset()
    assert env.action_space.contains(policy(env.reset()[0]))
    assert policy([[0.0, 0.1, 0.02, -0.1]] * 3).shape == (3,)
    assert greenroom.evaluate(policy, episodes=3, seed=1, max_steps=5).mean_length == 5
    assert train_briefly("CartPole-v1", "ppo", init_from=run.dir, hidden=[64, 64]).summary["updates"]


def test_the_documented_commands_work(processes):
    def start(command):
        return processes.start(*shlex.split(command))

    address, brief = f"127.0.0.1:{free_port()}", shlex.join(flags(**small("sac", steps="1e9")))
    start("credentials keys").ends_with(0)
    learner = start(f"learner Pendulum-v1 --algo sac --run-dir run --bind {address} --wait 200 {brief}")
    start(f"actor --learner {address} --processes 1 --envs 2 --log-format json")
    wait_for_status(address, lambda status: status.updates and status.episodes and status.seconds > 3)
    client = processes.python(EXAMPLES / "plain_client.py", address, "[1, 0, 3]")
    status = json.loads(start(f"status {address} --json").ends_with(0).stdout)
    assert {"env_steps", "updates", "policy_version", "replay_size", "actors"} <= status.keys()
    start(f"pull {address} --out pulled.safetensors").ends_with(0)
    assert wait_until(lambda: client.stdout).split()[0].isdigit()
    learner.process.terminate()
    learner.ends_with(143)
    others = [
        start("evaluate pulled.safetensors --which last --episodes 2 --seed 1 --json"),
        start("plot run --out curves.png --x seconds --y train"),
        start("settings sac --env Pendulum-v1"),
    ]
    assert json.loads(others[0].ends_with(0).stdout)["episodes"] == 2
    assert "initial_temperature" in others[2].ends_with(0).stdout
    others[1].ends_with(0)
    assert Path("curves.png").stat().st_size
