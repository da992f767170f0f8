"""An env's own vectorised form, in the place of a group of separate envs."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from greenroom.actor.envs.recorder import not_finite
from greenroom.actor.envs.separate import Episode
from greenroom.actor.envs.watchdog import Watchdog
from greenroom.common.boundary import ActionCaster, MismatchError, read_leaf
from greenroom.common.chunks import observed_cells
from greenroom.common.errors import RunError, UsageError
from greenroom.common.spaces import Array, Spaces

VectorEnv = gym.vector.VectorEnv[Any, Any, Any]


def make_vector_env(env: gym.Env[Any, Any], env_args: dict[str, Any], count: int) -> VectorEnv:
    """The vectorised form of a registered env."""
    spec = gym.registry.get(env.spec.id) if env.spec else None
    if spec is None or spec.vector_entry_point is None or env.spec is None or env.spec.additional_wrappers:
        raise UsageError("vector_env=true needs an id that is registered with a vector_entry_point, and no wrappers.")
    vector = gym.make_vec(spec.id, count, "vector_entry_point", **env_args)
    if vector.metadata.get("autoreset_mode") != gym.vector.AutoresetMode.NEXT_STEP:
        raise UsageError("vector_env=true needs a vector env that resets on the step after an episode's last.")
    return vector


class VectorEnvs:
    """A reset on the next step gives just the rows that a chunk holds: a last row, and then a first.

    All its envs step together. One that was left out of a chunk has moved on unseen, so its episode is cut there.
    """

    def __init__(self, envs: VectorEnv, spaces: Spaces, watchdog: Watchdog) -> None:
        if spaces.masked:
            raise UsageError("vector_env=true does not work with action masks.")
        self._envs, self._cast, self._watchdog, count = envs, ActionCaster(spaces.actions), watchdog, envs.num_envs
        self.row = {name: np.zeros((count, *x.shape), x.dtype) for name, x in observed_cells(spaces).items()}
        self.tensors = {name: torch.from_numpy(array) for name, array in self.row.items()}
        self._leaves = {
            name: x.model_copy(update={"shape": (count, *x.shape)}) for name, x in spaces.observations.items()
        }
        self._actions = np.array(envs.action_space.sample())
        self._scores, self._lengths = np.zeros(count), np.zeros(count, int)
        self._ended, self._unseen = np.zeros(count, bool), np.zeros(count, bool)
        self._is_whole = np.ones(count, bool)
        """The policy has chosen every action of the episode, so its return means something."""

    def __len__(self) -> int:
        return self._envs.num_envs

    def start(self, seeds: Sequence[int]) -> None:
        with self._watchdog:
            self._record(self._envs.reset(seed=seeds[0])[0], len(self))
        self.row["first"][:] = True

    def advance(self, actions: Array, indexes: Sequence[int]) -> list[Episode]:
        """`indexes` are the first so many."""
        count, row, first = len(indexes), self.row, self._ended
        self._actions[:count] = self._cast(actions) if actions.ndim > 1 else actions
        with self._watchdog:
            observation, reward, terminated, truncated, _ = self._envs.step(self._actions.copy())
        self._record(observation, count)
        if not np.isfinite(reward).all():
            raise RunError(not_finite("the reward"))
        self._ended = np.logical_or(terminated, truncated)
        self._scores, self._lengths = np.where(first, 0, self._scores + reward), np.where(first, 0, self._lengths + 1)
        cut = self._unseen[:count].copy()
        self._unseen[:count], self._unseen[count:] = False, True
        row["first"][:count] = starts = first[:count] | cut
        row["reward"][:count] = np.where(starts, 0, reward[:count])
        row["last"][:count], row["terminal"][:count] = self._ended[:count], terminated[:count]
        self._is_whole = first | (self._is_whole & ~self._unseen)
        ended = np.flatnonzero(self._ended[:count] & self._is_whole[:count]).tolist()
        episodes = [Episode(index, float(self._scores[index]), int(self._lengths[index]), {}) for index in ended]
        return episodes + [Episode(index, 0, 0, {}, cut=True) for index in np.flatnonzero(cut).tolist()]

    def _record(self, observation: Any, count: int) -> None:
        for name, leaf in self._leaves.items():
            try:
                self.row[name][:count] = values = read_leaf(observation, leaf)[:count]
            except MismatchError as error:
                raise UsageError(
                    f"What the vector env returned does not fit the single env's spaces: {error}."
                ) from None
            if leaf.dtype == "float32" and not np.isfinite(values).all():
                raise RunError(not_finite(leaf.label))
