"""Envs, wrappers and arguments as users write them."""

import dataclasses
import enum
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np


class Colour(enum.IntEnum):
    RED = 1


class Point(NamedTuple):
    x: int
    y: int


@dataclasses.dataclass
class Config:
    fee: float = 0.0
    shape: tuple = ()


class Paid(gym.Env):
    """An episode is two steps. Its return is `pay()`, whatever the policy does, so a score shows which env ran."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, amount=1.0, shape=(2,), config=None):
        self.amount, self.config = amount, config
        self.observation_space = gym.spaces.Box(0, 1, tuple(shape))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        ended = self.time == 2
        return self.observe(), float(self.pay()) if ended else 0.0, ended, False, {"is_success": True}

    def observe(self):
        return self.np_random.random(self.observation_space.shape, np.float32)

    def pay(self):
        return self.amount if self.config is None else self.config["fee"] + self.config["n"]


class Scaled(gym.RewardWrapper):
    def __init__(self, env, factor=2, plus=0):
        super().__init__(env)
        self.factor, self.plus = factor, plus

    def reward(self, reward):
        return reward and reward * self.factor + self.plus


class Taught(Paid):
    """Its return is the progress that it was last told, or -1."""

    def __init__(self, log=None):
        super().__init__(-1.0)
        self.log, self.time = log, 2

    def curriculum(self, progress, eval_return):
        self.amount = progress
        if self.log:
            with open(self.log, "a") as file:  # noqa: PTH123
                print(self.time, progress, eval_return, file=file)


class Exacting(Paid):
    """It pays 1 only if its arguments have arrived as they were given."""

    def __init__(self, table, size, folder, weights, function):
        super().__init__()
        intact = (size, folder, weights.dtype, function) == ((1, 2), Path("maps"), np.int8, Scaled)
        self.amount = table.get(1, 0) * intact
