"""Stepping an env with random actions, to find problems that would make training fail silently."""

import time
import traceback
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from greenroom.actor.envs.describe import Env
from greenroom.actor.envs.hazards import PrecisionWatch, action_hazards, wrapper_hazards
from greenroom.actor.envs.probe import probe
from greenroom.actor.envs.recorder import reset
from greenroom.actor.envs.separate import SeparateEnvs
from greenroom.common.boundary import random_action, read_leaf
from greenroom.common.errors import GreenroomError, RunError
from greenroom.common.spaces import Arrays, Spaces

STEPS = 500
MAX_SECONDS = 10.0


class Diagnosis(NamedTuple):
    spaces: Spaces
    steps: int
    seconds: float
    episodes: list[tuple[int, float]]
    """The length and the return of each episode that ended."""
    problems: list[str]


class _Timed(gym.Wrapper[Any, Any, Any, Any]):
    seconds, steps = 1e-9, 0

    def step(self, action: Any) -> Any:
        started = time.perf_counter()
        result = self.env.step(action)
        self.seconds, self.steps = self.seconds + time.perf_counter() - started, self.steps + 1
        return result


def diagnose(env: Env, images: bool | Sequence[str] = True) -> Diagnosis:
    try:
        return _diagnose(env, images)
    except GreenroomError:
        raise
    except Exception:
        raise RunError(f"The env failed.\n{traceback.format_exc().strip()}") from None


def _diagnose(env: Env, images: bool | Sequence[str]) -> Diagnosis:
    spaces, find_mask = probe(env, 0, images)
    problems = [*wrapper_hazards(env), *action_hazards(spaces)]
    timed = _Timed(env)
    watch = PrecisionWatch(timed, spaces, problems.append)
    rng = np.random.default_rng(0)
    batch = SeparateEnvs([watch], spaces, find_mask)
    rows, episodes = [], []
    deadline = time.monotonic() + MAX_SECONDS
    batch.start([0])
    while timed.steps < STEPS and (time.monotonic() < deadline or not timed.steps):
        rows.append({name: array[0].copy() for name, array in batch.row.items()})
        episodes += batch.advance(random_action(spaces.actions, rows[-1].get("mask"), rng)[None], [0])
    seen = {name: np.stack([*(row[name] for row in rows), array[0]]) for name, array in batch.row.items()}
    whole, faults = [(x.length, x.score) for x in episodes if not x.fault], [x.fault for x in episodes if x.fault]
    watch.finish()
    problems += [f"{fault} It broke {faults.count(fault)} of the episodes." for fault in dict.fromkeys(faults)]
    problems += [*_observation_problems(env, spaces, seen), *_task_problems(spaces, seen, bool(whole), timed.steps)]
    if not _is_seeded(env, spaces):
        problems.append("reset(seed=0) starts differently each time. Call super().reset(seed=seed), and use np_random.")
    return Diagnosis(spaces, timed.steps, timed.seconds, whole, problems)


def _observation_problems(env: Env, spaces: Spaces, seen: Arrays) -> Iterator[str]:
    for name, leaf in spaces.observations.items():
        space, values = reduce(lambda parent, step: parent[step], leaf.path, env.observation_space), seen[name]  # type: ignore[index]
        found = f"{values.min():.4g} to {values.max():.4g}"
        if isinstance(space, gym.spaces.Box):
            slack = 1e-5 * (1 + np.abs(values))
            if (values + slack < space.low).any() or (values - slack > space.high).any():
                yield f"{leaf.label} leaves the bounds of its space: it went from {found}. Widen the Box."
        if len(values) > 1 and (values == values[0]).all():
            yield f"{leaf.label} never changed, so the policy can learn nothing from it."
        elif leaf.kind == "image" and 0 < values.max() <= 1 < leaf.brightest / 100:
            yield f"{leaf.label} is declared up to {leaf.brightest:g} but went from {found}, so it looks black."


def _task_problems(spaces: Spaces, seen: Arrays, has_ended: bool, steps: int) -> Iterator[str]:
    rewards = seen["reward"][~seen["first"]]
    if not rewards.any():
        yield f"Every reward was 0 in {steps} random steps. If rewards are that rare, exploration may never find one."
    if not has_ended:
        yield f"No episode ended in {steps} steps. If none ever does, return truncated=True at a time limit."
    if not spaces.actions.bounded().all():
        yield "The actions have no usable bounds, so sac, td3 and ddpg need --set action_limit=..."


def _is_seeded(env: Env, spaces: Spaces) -> bool:
    def start() -> list[bytes]:
        observation, _ = reset(env, 0)
        return [read_leaf(observation, leaf).tobytes() for leaf in spaces.leaves]

    return start() == start() == start()
