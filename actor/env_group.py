"""Several environments that one batched call of the policy acts for."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from greenroom.actor.describe import Env, MaskFinder
from greenroom.actor.recorder import Recorder
from greenroom.common.boundary import ActionCaster
from greenroom.common.chunks import observed_cells
from greenroom.common.errors import RunError
from greenroom.common.spaces import Array, Spaces

FAULTS_IN_A_ROW = 20
HEALTHY_STEPS = 100
"""An episode that ends by itself or lasts this long shows that a fault does not persist."""


class Episode(NamedTuple):
    env: int
    score: float
    length: int
    info: dict[str, float]
    fault: str = ""
    """What was NaN or infinite, if that is why it ended."""


def env_seed(*keys: int) -> int:
    """A seed that shares no stream with those of other keys."""
    return int(np.random.SeedSequence([len(keys), *keys]).generate_state(1)[0] >> 1)


class EnvGroup:
    """Holds each env's current row. The row after a last row comes from a reset, and any other from a step."""

    def __init__(self, envs: Sequence[Env], spaces: Spaces, find_mask: MaskFinder | None) -> None:
        self.envs = list(envs)
        self.row = {name: np.zeros((len(envs), *x.shape), x.dtype) for name, x in observed_cells(spaces).items()}
        self.tensors = {name: torch.from_numpy(array) for name, array in self.row.items()}
        """The same memory as `row`."""
        self.recorders = [Recorder(env, spaces, find_mask, self.row, index) for index, env in enumerate(envs)]
        self._cast = ActionCaster(spaces.actions)
        self._floats = [(x.label, self.row[name]) for name, x in spaces.observations.items() if x.dtype == "float32"]
        self._faults = [0] * len(envs)

    def start(self, seeds: Sequence[int]) -> None:
        """Begin an episode in as many envs as there are seeds."""
        for recorder, seed in zip(self.recorders, seeds, strict=False):
            recorder.reset(seed)
        self._settle(range(len(seeds)))

    def advance(self, actions: Array, indexes: Sequence[int]) -> list[Episode]:
        """Move the given envs to their next row, by `[B, ...]` scaled actions, and return the episodes that ended.

        A row with NaN or infinity is replaced by a new episode's first, so the row before it must be marked last.
        """
        ready = self._cast(actions)
        for index in indexes:
            recorder = self.recorders[index]
            if recorder.ended:
                recorder.reset()
            else:
                recorder.step(ready[index])
        return self._settle(indexes)

    def _settle(self, indexes: Sequence[int]) -> list[Episode]:
        self._find_faults()
        episodes = []
        for index in indexes:
            recorder = self.recorders[index]
            if recorder.fault:
                episodes.append(Episode(index, recorder.score, recorder.length, {}, recorder.fault))
                self._recover(index)
            elif recorder.ended:
                episodes.append(Episode(index, recorder.score, recorder.length, _numbers(recorder.info)))
                self._faults[index] = 0
        return episodes

    def _find_faults(self) -> None:
        for label, array in self._floats:
            finite = np.isfinite(array)
            if not finite.all():
                for index in np.flatnonzero(~finite.reshape(len(array), -1).all(-1)):
                    self.recorders[index].fault = label

    def _recover(self, index: int) -> None:
        recorder = self.recorders[index]
        while recorder.fault:
            self._faults[index] = 1 if recorder.length >= HEALTHY_STEPS else self._faults[index] + 1
            if self._faults[index] >= FAULTS_IN_A_ROW:
                raise RunError(
                    f"In {FAULTS_IN_A_ROW} episodes in a row the env gave NaN or infinity in {recorder.fault}."
                )
            recorder.reset()
            self._find_faults()


def _numbers(info: Any) -> dict[str, float]:
    if not isinstance(info, Mapping):
        return {}
    found = {
        key: float(x) for key, x in info.items() if isinstance(x, numbers.Real | np.bool_) and isinstance(key, str)
    }
    return {key: x for key, x in found.items() if math.isfinite(x)}
