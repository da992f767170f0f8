"""Scoring a policy: whole episodes, greedy unless it is told to explore, several at a time."""

import sys
from collections.abc import Callable
from typing import NamedTuple

import torch

from greenroom.actor.envs.batch import EnvBatch, Episode
from greenroom.actor.envs.separate import env_seed
from greenroom.common.errors import RunError
from greenroom.common.policies.base import Exploration, Policy
from greenroom.common.system.isolation import PolicyMode

UNLIMITED_ENV_STEPS = 2_000
"""Where an episode is cut off if neither the settings nor the env give a limit."""
FAULTS_ALLOWED_PER_EPISODE = 4
MIN_FAULTS_ALLOWED = 20


class Played(NamedTuple):
    episodes: list[Episode]
    capped: int
    """How many of them were cut off."""
    faults: list[str]
    """The fault of each episode that was left out and replaced by another."""


def play(
    policy: Policy,
    envs: EnvBatch,
    episodes: int,
    seed: int,
    max_steps: int | None = None,
    check_in: Callable[[], None] = lambda: None,
    longest_episode: int = 0,
    exploration: Exploration | None = None,
) -> Played:
    """Each episode has its own seed and is played to its end, so short ones are not favoured and the number of envs
    does not change the result."""
    limit = max_steps or min(envs.time_limit or UNLIMITED_ENV_STEPS, longest_episode or sys.maxsize)
    row = {name: torch.from_numpy(array) for name, array in envs.row.items()}
    policy_mode = PolicyMode()
    envs.progress = None  # a curriculum is for training episodes only
    played: list[Episode] = []
    faults: list[str] = []
    capped = 0
    while len(played) < episodes:
        if len(faults) > max(FAULTS_ALLOWED_PER_EPISODE * episodes, MIN_FAULTS_ALLOWED):
            raise RunError(f"{len(faults)} of an evaluation's episodes broke, and {len(played)} ended. {faults[-1]}")
        running = list(range(min(len(row["first"]), episodes - len(played))))
        envs.start([env_seed(seed, 0, len(played) + len(faults) + index) for index in running])
        with policy_mode:
            state = policy.initial_state(len(row["first"]))
        wave = []
        for _ in range(limit):
            check_in()
            with policy_mode:
                action, _, state = policy.forward(row, row["first"], state, exploration)
                scaled = policy.scale.forward(action).numpy()
            for episode in envs.advance(scaled, running):
                wave.append(episode)
                running.remove(episode.env)
            if not running:
                break
        wave += [envs.truncate(index) for index in running]
        capped += len(running)
        faults += [episode.fault for episode in wave if episode.fault]
        played += sorted((episode for episode in wave if not episode.fault), key=lambda episode: episode.env)
    return Played(played, capped, faults)
