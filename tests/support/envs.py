"""Envs whose every value is known."""

import ctypes
import os
import subprocess
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Numbered(gym.Env):
    """The observation is (env, episode, step), and everything else is a function of those."""

    observation_space = spaces.Box(0, 1e7, (3,))
    action_space = spaces.Discrete(4)

    def __init__(self, env_index=0, lengths=(5, 1, 9, 2), pause_seconds=0.0):
        self.index, self.lengths, self.pause_seconds, self.episode = env_index, lengths, pause_seconds, -1
        self.actions = {}

    def reset(self, *, seed=None, options=None):
        self.episode, self.time = self.episode + 1, 0
        return np.array([self.index, self.episode, 0], np.float32), {}

    def step(self, action):
        time.sleep(self.pause_seconds)
        self.actions[self.episode, self.time] = action
        self.time += 1
        ended, terminates = self.time == self.length(self.episode), self.terminates(self.episode)
        observation = np.array([self.index, self.episode, self.time], np.float32)
        return observation, self.reward(self.episode, self.time), ended and terminates, ended and not terminates, {}

    def length(self, episode):
        return self.lengths[(self.index + episode) % len(self.lengths)]

    def terminates(self, episode):
        return (self.index + episode) % 3 != 0

    def reward(self, episode, step):
        return float(1 + self.index + 10 * (episode % 7) + 100 * step)


class Sampled(gym.Env):
    """Random observations from any space. It refuses an action that its action space does not contain."""

    def __init__(self, observation_space=None, action_space=None, length=7):
        self.observation_space = spaces.Box(-1, 1, (5,)) if observation_space is None else observation_space
        self.action_space = spaces.Discrete(3) if action_space is None else action_space
        self.length, self.actions = length, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.time = 0
        return self.observe(), self.info()

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is not in {self.action_space}"
        self.actions.append(np.copy(action))
        self.time += 1
        ended, terminates = self.time >= self.length, self.np_random.random() < 0.5
        reward = self.np_random.normal(np.tanh(np.mean(action)), 2)
        return self.observe(), reward, ended and terminates, ended and not terminates, self.info()

    def observe(self):
        return self.observation_space.sample()

    def info(self):
        return {}


class Masked(gym.Env):
    """One of four actions is forbidden at each step, which the observation does not show. `via` is how it says so."""

    action_space = spaces.Discrete(4, start=2)

    def __init__(self, via="info"):
        self.via = via
        parts = {"x": spaces.Box(-1, 1, (2,))} | ({"action_mask": spaces.MultiBinary(4)} if via == "key" else {})
        self.observation_space = spaces.Dict(parts)
        if via == "method":
            self.action_masks = lambda: self.mask.astype(bool)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._show()

    def step(self, action):
        assert self.mask[action - 2], "a forbidden action was taken"
        self.time += 1
        observation, info = self._show()
        return observation, float(action), self.time == 5, False, info

    def _show(self):
        self.mask = (np.arange(4) != self.np_random.integers(4)).astype(np.int8) * (self.time < 5)
        observation = {"x": np.zeros(2, np.float32)} | ({"action_mask": self.mask} if self.via == "key" else {})
        return observation, {"action_mask": self.mask} if self.via == "info" else {}


class Troubled(Sampled):
    """It raises, exits or hangs at step `after` of its life. With `once`, a file, only the first to get there does."""

    def __init__(self, trouble="raise", after=50, once=None):
        super().__init__()
        self.trouble, self.steps_left, self.once = trouble, after, once
        if trouble == "unbuildable":
            raise OSError("the simulator's licence has run out")

    def step(self, action):
        self.steps_left -= 1
        if self.steps_left == 0 and self._is_first():
            if self.trouble == "exit":
                os._exit(7)
            if self.trouble == "hang":
                subprocess.Popen(["sleep", "999"])  # a simulator of its own
                while True:
                    ctypes.PyDLL(None).sleep(999)  # which holds the GIL
            raise ZeroDivisionError("the simulator fell over")
        return super().step(action)

    def _is_first(self):
        try:
            return self.once is None or Path(self.once).touch(exist_ok=False) is None
        except FileExistsError:
            return False


def named(name):
    """How another process finds one of these."""
    return f"{__file__}:{name}"


class Odd(Sampled):
    """`reset` and `step` edit what the plain env returns, given how often each has been called."""

    def __init__(self, reset=lambda n, result: result, step=lambda n, result: result, **arguments):
        super().__init__(**arguments)
        self.edit_reset, self.edit_step, self.resets, self.steps = reset, step, 0, 0

    def reset(self, *, seed=None, options=None):
        self.resets += 1
        return self.edit_reset(self.resets, super().reset(seed=seed))

    def step(self, action):
        self.steps += 1
        return self.edit_step(self.steps, super().step(action))
