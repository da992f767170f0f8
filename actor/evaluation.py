"""Scoring a policy: greedy episodes, several at a time."""

from collections.abc import Callable
from typing import NamedTuple

import torch

from greenroom.actor.envs.describe import Env
from greenroom.actor.envs.separate import Episode, SeparateEnvs, env_seed
from greenroom.common.errors import RunError
from greenroom.common.policies.base import Policy

UNLIMITED_ENV_STEPS = 2_000
"""Where an episode is cut off if neither the settings nor the env give a limit."""
BROKEN_PER_EPISODE = 4
FEWEST_BROKEN_ALLOWED = 20


class Played(NamedTuple):
    episodes: list[Episode]
    capped: int
    """How many of them were cut off."""
    faults: list[str]
    """What broke the episodes that were left out and played anew."""


@torch.inference_mode()
def play(
    policy: Policy,
    group: SeparateEnvs,
    episodes: int,
    seed: int,
    max_steps: int | None = None,
    check_in: Callable[[], None] = lambda: None,
) -> Played:
    """Each episode has a seed of its own and is played to its end, so short ones are not favoured and the group's size
    does not change which are played."""
    limit = max_steps or _time_limit(group.recorders[0].env) or UNLIMITED_ENV_STEPS
    played: list[Episode] = []
    faults: list[str] = []
    capped = 0
    while len(played) < episodes:
        if len(faults) > max(BROKEN_PER_EPISODE * episodes, FEWEST_BROKEN_ALLOWED):
            raise RunError(f"{len(faults)} of an evaluation's episodes broke, and {len(played)} ended. {faults[-1]}")
        running = list(range(min(len(group), episodes - len(played))))
        group.start([env_seed(seed, 0, len(played) + len(faults) + index) for index in running])
        state = policy.initial_state(len(group))
        wave = []
        for _ in range(limit):
            check_in()
            action, _, state = policy.forward(group.tensors, group.tensors["first"], state)
            for episode in group.advance(policy.scale.forward(action).numpy(), running):
                wave.append(episode)
                running.remove(episode.env)
            if not running:
                break
        wave += [Episode(index, group.recorders[index].score, limit, {}) for index in running]
        capped += len(running)
        faults += [episode.fault for episode in wave if episode.fault]
        played += sorted((episode for episode in wave if not episode.fault), key=lambda episode: episode.env)
    return Played(played, capped, faults)


def _time_limit(env: Env) -> int | None:
    if env.has_wrapper_attr("_max_episode_steps"):  # a TimeLimit, which a factory's env has without a spec
        return int(env.get_wrapper_attr("_max_episode_steps"))
    return env.spec.max_episode_steps if env.spec else None
