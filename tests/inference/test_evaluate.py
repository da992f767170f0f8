from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import greenroom
from support.envs import Sampled
from support.rig import train_briefly


def test_a_class_that_a_package_exports_gets_the_runs_arguments(monkeypatch):
    Path("exporter/envs").mkdir(parents=True)
    Path("exporter/__init__.py").write_text("from exporter.envs.short import Short")
    Path("exporter/envs/short.py").write_text("from support.envs import Sampled\nclass Short(Sampled): pass")
    monkeypatch.syspath_prepend(Path.cwd())
    run = train_briefly("exporter:Short", "ppo", env_args={"length": 3})
    assert greenroom.evaluate(run.dir, __import__("exporter").Short, episodes=1).mean_length == 3


def test_a_wrapper_that_would_apply_twice_gets_a_warning():
    run = train_briefly(Sampled, "ppo", wrappers=["FlattenObservation"])
    with pytest.warns(RuntimeWarning, match="FlattenObservation goes on an env that has one"):
        greenroom.evaluate(run.dir, lambda: gym.wrappers.FlattenObservation(Sampled()), episodes=1)


def test_an_action_range_that_float32_cannot_resolve_gets_a_warning():
    with pytest.warns(RuntimeWarning, match="too narrow for float32"):
        train_briefly(lambda: Sampled(action_space=gym.spaces.Box(1e8, 1e8 + 1, (1,), np.float64)), "sac")
