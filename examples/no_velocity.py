"""CartPole that shows only positions, so that a policy needs memory to know which way things are moving.

greenroom train examples/no_velocity.py:cart_pole --algo ppo --steps 300k --set recurrent=true
"""

from typing import Any

import gymnasium as gym

POSITIONS = [0, 2]


def cart_pole() -> gym.Env[Any, Any]:
    env = gym.make("CartPole-v1")
    full = env.observation_space
    assert isinstance(full, gym.spaces.Box)
    space = gym.spaces.Box(full.low[POSITIONS], full.high[POSITIONS])
    return gym.wrappers.TransformObservation(env, lambda observation: observation[POSITIONS], space)
