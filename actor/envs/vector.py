"""A batch of envs that is one gymnasium vector env."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from greenroom.actor.envs.batch import Episode, Progress
from greenroom.actor.envs.recorder import not_finite
from greenroom.actor.envs.watchdog import Watchdog
from greenroom.actor.envs.wrappers import curriculum_methods
from greenroom.common.boundary import ActionCaster, MismatchError, random_action, read_leaf
from greenroom.common.chunks import observed_cells
from greenroom.common.errors import RunError, UsageError
from greenroom.common.spaces import Array, Spaces

VectorEnv = gym.vector.VectorEnv[Any, Any, Any]


def make_vector_env(env: gym.Env[Any, Any], env_args: dict[str, Any], count: int) -> VectorEnv:
    """The vectorised form of a registered env."""
    spec = gym.registry.get(env.spec.id) if env.spec else None
    if spec is None or spec.vector_entry_point is None or env.spec is None or env.spec.additional_wrappers:
        raise UsageError("vector_env=true needs an id that is registered with a vector_entry_point, and no wrappers.")
    if curriculum_methods(env):
        raise UsageError("vector_env=true does not work with a curriculum method, since a vector env resets itself.")
    vector = gym.make_vec(spec.id, count, "vector_entry_point", **env_args)
    if vector.metadata.get("autoreset_mode") != gym.vector.AutoresetMode.NEXT_STEP:
        raise UsageError("vector_env=true needs a vector env that resets on the step after an episode's last.")
    return vector


class VectorEnvs:
    """An `EnvBatch` whose envs all step together. One that is left out of `advance` steps unrecorded, so its episode
    is cut there. Next-step autoreset gives exactly the rows that a chunk holds: a last row, and then a first."""

    time_limit: int | None = None
    progress: Progress | None = None

    def __init__(self, envs: VectorEnv, spaces: Spaces, watchdog: Watchdog) -> None:
        if spaces.masked:
            raise UsageError("vector_env=true does not work with action masks.")
        self._envs = envs
        self._cast = ActionCaster(spaces.actions)
        self._watchdog = watchdog
        count = envs.num_envs
        self.row = {name: np.zeros((count, *x.shape), x.dtype) for name, x in observed_cells(spaces).items()}
        self._leaves = {
            name: x.model_copy(update={"shape": (count, *x.shape)}) for name, x in spaces.observations.items()
        }
        rng = np.random.default_rng(0)
        self._actions = np.stack([random_action(spaces.actions, None, rng) for _ in range(count)])
        self._scores, self._lengths = np.zeros(count), np.zeros(count, int)
        self._ended, self._unrecorded = np.zeros((2, count), bool)
        self._is_whole = np.ones(count, bool)
        """The policy has chosen every action of the episode, so its return means something."""

    def start(self, seeds: Sequence[int]) -> None:
        with self._watchdog:
            self._record(self._envs.reset(seed=seeds[0])[0], slice(None))
        self.row["first"][:] = True

    def advance(self, actions: Array, indexes: Sequence[int]) -> list[Episode]:
        chosen = slice(len(indexes)) if indexes == range(len(indexes)) else list(indexes)
        self._actions[chosen] = actions[chosen]
        with self._watchdog:
            observation, reward, terminated, truncated, _ = self._envs.step(self._cast.batch(self._actions))
        self._record(observation, chosen)
        if not np.isfinite(reward).all():
            raise RunError(not_finite("the reward"))
        first = self._ended
        self._ended = np.logical_or(terminated, truncated)
        self._scores, self._lengths = np.where(first, 0, self._scores + reward), np.where(first, 0, self._lengths + 1)
        cut = self._unrecorded[chosen].copy()
        self._unrecorded[:] = True
        self._unrecorded[chosen] = False
        self.row["first"][chosen] = starts = first[chosen] | cut
        self.row["reward"][chosen] = np.where(starts, 0, reward[chosen])
        self.row["last"][chosen], self.row["terminal"][chosen] = self._ended[chosen], terminated[chosen]
        self._is_whole = first | (self._is_whole & ~self._unrecorded)
        ended = [indexes[place] for place in np.flatnonzero(self._ended[chosen] & self._is_whole[chosen]).tolist()]
        episodes = [Episode(index, float(self._scores[index]), int(self._lengths[index]), {}) for index in ended]
        return episodes + [Episode(indexes[place], 0, 0, {}, cut=True) for place in np.flatnonzero(cut).tolist()]

    def truncate(self, index: int) -> Episode:
        self._unrecorded[index] = self.row["last"][index] = True
        self._is_whole[index] = False
        return Episode(index, float(self._scores[index]), int(self._lengths[index]), {})

    def _record(self, observation: Any, chosen: slice | list[int]) -> None:
        for name, leaf in self._leaves.items():
            try:
                self.row[name][chosen] = values = read_leaf(observation, leaf)[chosen]
            except MismatchError as error:
                raise UsageError(f"The vector env's output does not fit the single env's spaces: {error}.") from None
            if leaf.dtype == "float32" and not np.isfinite(values).all():
                raise RunError(not_finite(leaf.label))
