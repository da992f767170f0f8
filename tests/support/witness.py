"""Counting lost and duplicated steps: an env that numbers them, and an actor that logs which were acknowledged.

Run this file with a learner's address to start that actor.
"""

import os
import secrets
import sys
import time
from collections import Counter
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from greenroom.actor.link.network import NetworkLink
from greenroom.actor.link.outbox import Outbox
from greenroom.actor.messages import ActorConfig
from greenroom.actor.worker import ActorOptions, work
from greenroom.common.chunks import Layout
from greenroom.common.rpc.credentials import given_credentials

NUMBER = "obs0"  # the leaves are in alphabetical order


class Counted(gym.Env):
    """Naming the sign pays 1, for 20 at most. `number` is the env's index and the steps that it has ever taken."""

    observation_space = spaces.Dict(number=spaces.Box(0, 2**30, (2,), np.int32), sign=spaces.Box(-1, 1, (1,)))
    action_space = spaces.Discrete(2)

    def __init__(self, env_index=0, length=20, pause_seconds=0.0):
        self.index, self.length, self.pause_seconds, self.steps = env_index, length, pause_seconds, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._observe(), {}

    def step(self, action):
        if self.pause_seconds:
            time.sleep(self.pause_seconds)
        reward, self.time, self.steps = float(action == (self.sign > 0)), self.time + 1, self.steps + 1
        return self._observe(), reward, self.time == self.length, False, {}

    def _observe(self):
        self.sign = 2 * self.np_random.integers(2) - 1
        return {"number": np.int32([self.index, self.steps]), "sign": np.float32([self.sign])}


ENV = f"{__file__}:Counted"


def numbers(layout, numbered, last):
    """Of the steps that are new in `[rows, columns]` arrays."""
    return numbered[layout.acted][~last[layout.acted]]


def acknowledged(folder):
    logs = (np.fromfile(path, np.int32) for path in Path(folder).glob("*.acknowledged"))
    return {tuple(pair) for log in logs for pair in log[: len(log) // 2 * 2].reshape(-1, 2).tolist()}


def in_replay(job):
    replay = job.trainer.store.replay
    numbered, last = (replay._rings[name][: replay._written].swapaxes(0, 1) for name in (NUMBER, "last"))
    return Counter(map(tuple, numbers(job.trainer.layout, numbered, last).tolist()))


class LoggingOutbox(Outbox):
    def __init__(self, actor_id):
        super().__init__(actor_id)
        self.waiting, self.log = {}, os.open(f"{actor_id}.acknowledged", os.O_WRONLY | os.O_CREAT)

    def connect(self, host, admission):
        self.layout = Layout.parse(admission.layout_json)
        super().connect(host, admission)

    def send(self, header, chunk):
        self.waiting[header.sequence] = numbers(self.layout, chunk[NUMBER], chunk["last"])
        super().send(header, chunk)

    def replies(self, wait_seconds):
        for reply in super().replies(wait_seconds):
            for sequence in [sequence for sequence in self.waiting if sequence <= reply.acknowledged]:
                os.write(self.log, self.waiting.pop(sequence).tobytes())
            yield reply


if __name__ == "__main__":
    orders = ActorConfig(learner=sys.argv[1], actor_id=secrets.token_hex(8), credentials=given_credentials(None))
    link = NetworkLink(orders)
    link._outbox = LoggingOutbox(orders.actor_id)
    work(link, ActorOptions())
    link.leave()
