"""Evaluating a trained policy in this process."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from greenroom.actor.envs.build import env_factory
from greenroom.actor.envs.describe import Env, describe, mask_finder
from greenroom.actor.envs.recorder import reset
from greenroom.actor.envs.separate import SeparateEnvs
from greenroom.actor.evaluation import Played, play
from greenroom.arguments import whole_number
from greenroom.common.errors import UsageError, printable
from greenroom.common.system.imports import unplaced
from greenroom.env_names import TRAINED_HERE
from greenroom.inference.bootstrap import bootstrap_interval
from greenroom.inference.policy import TrainedPolicy
from greenroom.inference.video import check_video, recording, rendering_env

MAX_ENVS = 10
MAX_EPISODES = 1_000_000
VIDEO_EPISODES = 3


@dataclass(frozen=True)
class Scores:
    mean_return: float
    interval: tuple[float, float] | None
    """A 95% bootstrap interval for the mean; None for a single episode."""
    std_return: float
    mean_length: float
    episodes: int
    capped: int
    """The episodes that were cut off before they ended."""
    faults: int
    """The episodes that were left out and replaced, because the env gave NaN or infinity."""
    returns: list[float] = field(repr=False)
    info: dict[str, float]
    """The mean of each number in the `info` of the episodes' last steps."""

    def __float__(self) -> float:
        return self.mean_return


def score(
    policy: TrainedPolicy,
    env: Any,
    env_args: dict[str, Any],
    episodes: int,
    seed: int,
    max_steps: int | None,
    video: Path | None,
) -> Scores:
    """The run's own env arguments apply unless another env is given. A file of the same name is the same env."""
    info, module, _ = policy._current()
    episodes = whole_number("episodes", episodes, 1, MAX_EPISODES)
    seed = whole_number("seed", seed)
    max_steps = None if max_steps is None else whole_number("max_steps", max_steps, 1)
    own = env is None or (isinstance(env, str) and unplaced(env) == unplaced(info.env))
    if env is None and info.env.startswith("<"):
        env = TRAINED_HERE.get(info.run_id)
        if env is None:
            raise UsageError(
                f"This policy's env, {printable(info.env)}, came from a script. Give it with --env or env=."
            )
    if env is None and ":" in info.env and not policy._may_import_env:
        raise UsageError(
            f"This policy's env is code, {printable(info.env)}, which is not run unasked. "
            "Name it with --env or env=, or pass --allow-imports, or allow_imports=True to greenroom.load."
        )
    instance = not isinstance(env, type) and hasattr(env, "step")
    source = (lambda: env) if instance else env or info.env
    env_args = (info.env_args if own else {}) | env_args

    def play_in(envs: list[Env], count: int) -> Played:
        find_mask = mask_finder(envs[0], *reset(envs[0], seed))
        spaces = describe(envs[0], masked=find_mask is not None)
        if not info.policy.spaces.accepts(spaces):
            raise UsageError(f"This env differs from the policy's: {info.policy.spaces.difference(spaces)}.")
        batch = SeparateEnvs(envs, spaces, find_mask if spaces.masked else None)
        return play(module, batch, count, seed, max_steps or info.eval_max_steps)

    if video is not None:  # an episode depends on its seed alone, so these are the first of those that are scored
        check_video(video)
        with ExitStack() as cleanup:
            shown = env if instance else cleanup.enter_context(rendering_env(source, env_args))
            play_in([cleanup.enter_context(recording(shown, info.policy.spaces, video))], min(episodes, VIDEO_EPISODES))
    factory = env_factory(source, {} if instance else env_args)
    with ExitStack() as cleanup:
        envs = [env if instance else cleanup.enter_context(factory(0))]
        with suppress(Exception):  # some envs allow only one instance
            while len(envs) < min(episodes, 1 if instance or envs[0].render_mode == "human" else MAX_ENVS):
                envs.append(cleanup.enter_context(factory(len(envs))))
        played, capped, faults = play_in(envs, episodes)
    returns = [episode.score for episode in played]
    ends = bootstrap_interval(np.array(returns)) if len(returns) > 1 else None
    keys = sorted({key for episode in played for key in episode.info})
    return Scores(
        mean_return=float(np.mean(returns)),
        interval=None if ends is None else (float(ends[0]), float(ends[1])),
        std_return=float(np.std(returns)),
        mean_length=float(np.mean([episode.length for episode in played])),
        episodes=len(played),
        capped=capped,
        faults=len(faults),
        returns=returns,
        info={key: float(np.mean([x.info[key] for x in played if key in x.info])) for key in keys},
    )
