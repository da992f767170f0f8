"""One small task in any units. Its best return is 1, whatever they are, and chance scores about 0."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

LENGTH = 5


class Follow(gym.Env):
    """Act on the side of 0 that `x` lies on or, with an `action_range`, as near to `x` as possible.

    Units are `(scale, shift)`, the shift in multiples of the scale. `glitch` is `(step, "observation" or "reward",
    value)`, for the env with index 0. After `change_at` steps, observations have the units `later`.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(
        self, env_index=0, seen=(1, 0), paid=(1, 0), action_range=None, glitch=None, change_at=None, later=None, side=1
    ):
        self.seen, self.paid, self.change_at, self.later, self.side = seen, paid, change_at, later, side
        self.glitch, self.steps = glitch if env_index == 0 else None, 0
        self.action_space = spaces.Box(*action_range, (1,)) if action_range else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.score = 0, 0.0
        return self.observe(), {}

    def step(self, action):
        if isinstance(self.action_space, spaces.Box):
            low, high = float(self.action_space.low[0]), float(self.action_space.high[0])
            merit = 1 - abs(2 * (float(action[0]) - low) / (high - low) - 1 - self.x) / 0.6
        else:
            merit = 1.0 if (2 * action - 1) * self.x * self.side > 0 else -1.0
        self.time, self.steps, self.score = self.time + 1, self.steps + 1, self.score + merit / LENGTH
        if self.steps == self.change_at:
            self.seen = self.later
        result = {"observation": self.observe(), "reward": self.paid[0] * (merit + self.paid[1])}
        if self.glitch and self.glitch[0] == self.steps:
            result[self.glitch[1]] = 0 * result[self.glitch[1]] + self.glitch[2]
        return result["observation"], result["reward"], self.time == LENGTH, False, {"score": self.score}

    def observe(self):
        self.x = self.np_random.choice([-1, 1]) * self.np_random.uniform(0.4, 0.8)
        return np.array([self.seen[0] * (self.x + self.seen[1])])
