"""Scoring a policy: greedy episodes, several at a time."""

from collections.abc import Callable

import torch

from greenroom.actor.env_group import EnvGroup, Episode, env_seed
from greenroom.common.policies.base import Policy

UNLIMITED_ENV_STEPS = 2_000
"""Where an episode is cut off if neither the settings nor the env's registration give a limit."""


@torch.inference_mode()
def play(
    policy: Policy,
    group: EnvGroup,
    episodes: int,
    seed: int,
    max_steps: int | None = None,
    check_in: Callable[[], None] = lambda: None,
) -> tuple[list[Episode], int]:
    """The episodes, and how many of them were cut off.

    Each has a seed of its own and is played to its end, so short ones are not favoured and the group's size does not
    change which are played.
    """
    spec = group.envs[0].spec
    limit = max_steps or (spec and spec.max_episode_steps) or UNLIMITED_ENV_STEPS
    played: list[Episode] = []
    capped = 0
    while len(played) < episodes:
        running = list(range(min(len(group.envs), episodes - len(played))))
        group.start([env_seed(seed, 0, len(played) + index) for index in running])
        state = policy.initial_state(len(group.envs))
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
        played += sorted(wave, key=lambda episode: episode.env)
    return played, capped
