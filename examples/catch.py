"""A small game from pixels: move the paddle under the falling ball.

greenroom train examples/catch.py:Catch --algo dqn --steps 50k
"""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.uint8]


class Catch(gym.Env[Image, np.int64]):
    """The reward is 1 for a catch and -1 for a miss, and `info["is_success"]` says which it was."""

    def __init__(self, size: int = 10) -> None:
        self.size = size
        self.observation_space = gym.spaces.Box(0, 255, (size, size, 1), np.uint8)
        self.action_space = gym.spaces.Discrete(3, start=-1)  # left, stay, right

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Image, dict[str, Any]]:
        super().reset(seed=seed)
        self.ball_row, self.ball_column, self.paddle = 0, int(self.np_random.integers(self.size)), self.size // 2
        return self._image(), {}

    def step(self, action: np.int64) -> tuple[Image, float, bool, bool, dict[str, Any]]:
        self.paddle = min(max(self.paddle + int(action), 0), self.size - 1)
        self.ball_row += 1
        if self.ball_row < self.size - 1:
            return self._image(), 0.0, False, False, {}
        caught = self.paddle == self.ball_column
        return self._image(), 1.0 if caught else -1.0, True, False, {"is_success": caught}

    def _image(self) -> Image:
        image = np.zeros((self.size, self.size, 1), np.uint8)
        image[self.ball_row, self.ball_column] = image[-1, self.paddle] = 255
        return image
