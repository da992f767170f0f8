"""Envs that keep a run from finishing until the test opens the gate, so that no test has to outrun a learner."""

import itertools
import time
from pathlib import Path

import gymnasium

GATE = "gate is open"
_steps = itertools.count()


class Gated(gymnasium.Wrapper):
    def __init__(self, name="CartPole-v1", free_steps=2000):
        super().__init__(gymnasium.make(name))
        self._free_steps = free_steps

    def step(self, action):
        if next(_steps) >= self._free_steps:
            while not Path(GATE).exists():
                time.sleep(0.01)
        return super().step(action)


ENV = f"{__file__}:Gated"


def open_gate():
    Path(GATE).touch()
