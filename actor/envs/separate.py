"""Several environments that one batched call of the policy acts for."""

import math
import numbers
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch

from greenroom.actor.envs.describe import Env, MaskFinder
from greenroom.actor.envs.recorder import Recorder, not_finite
from greenroom.actor.envs.watchdog import Watchdog
from greenroom.common.boundary import ActionCaster
from greenroom.common.chunks import observed_cells
from greenroom.common.errors import GreenroomError, RunError
from greenroom.common.spaces import Array, Spaces

FAULTS_IN_A_ROW = 20
RAISES_IN_A_ROW = 6
FIRST_PAUSE_SECONDS = 0.01  # before an env that raised is built again; it triples each time
HEALTHY_STEPS = 100
"""An episode that ends by itself or lasts this long shows that a fault does not persist."""
_RAISED = "The env raised an exception.\n"


class Episode(NamedTuple):
    env: int
    score: float
    length: int
    info: dict[str, float]
    fault: str = ""
    """What went wrong, if that is why it ended."""
    cut: bool = False
    """It was broken off for another reason, and counts for nothing."""


def env_seed(*keys: int) -> int:
    """A seed that shares no stream with those of other keys."""
    return int(np.random.SeedSequence([len(keys), *keys]).generate_state(1)[0] >> 1)


class SeparateEnvs:
    """Holds each env's current row. The row after a last row comes from a reset, and any other from a step.

    With `rebuild`, an env that raises is replaced by what that returns for its place in the group.
    """

    def __init__(
        self,
        envs: Sequence[Env],
        spaces: Spaces,
        find_mask: MaskFinder | None,
        rebuild: Callable[[int], Env] | None = None,
        watchdog: Watchdog | None = None,
    ) -> None:
        self.row = {name: np.zeros((len(envs), *x.shape), x.dtype) for name, x in observed_cells(spaces).items()}
        self.tensors = {name: torch.from_numpy(array) for name, array in self.row.items()}
        """The same memory as `row`."""
        self.recorders = [Recorder(env, spaces, find_mask, self.row, index) for index, env in enumerate(envs)]
        self._cast, self._rebuild, self._watchdog = ActionCaster(spaces.actions), rebuild, watchdog or Watchdog()
        self._floats = [(x.label, self.row[name]) for name, x in spaces.observations.items() if x.dtype == "float32"]
        self._faults, self._seeds = [0] * len(envs), [0] * len(envs)

    def __len__(self) -> int:
        return len(self.recorders)

    def start(self, seeds: Sequence[int]) -> None:
        """Begin an episode in as many envs as there are seeds."""
        self._seeds[: len(seeds)] = seeds
        for recorder, seed in zip(self.recorders, seeds, strict=False):
            self._attempt(recorder, recorder.reset, seed)
        self._find_faults()
        self._settle(range(len(seeds)))

    def advance(self, actions: Array, indexes: Sequence[int]) -> list[Episode]:
        """Move the given envs to their next row, by `[B, ...]` scaled actions, and return the episodes that ended.

        A row with a fault is replaced by a new episode's first, so the row before it must be marked last.
        """
        ready, recorders, move_on, eventful = self._cast(actions), self.recorders, self._watchdog.move_on, []
        with self._watchdog:
            for index in indexes:
                recorder = recorders[index]
                move_on()
                try:
                    if recorder.ended:
                        recorder.reset()
                    else:
                        recorder.step(ready[index])
                except (Exception, SystemExit) as error:
                    self._note(recorder, error)
                if recorder.ended or recorder.fault:
                    eventful.append(index)
        return self._settle(indexes if self._find_faults() else eventful)

    def _attempt(self, recorder: Recorder, call: Callable[[Any], None], argument: Any) -> None:
        try:
            with self._watchdog:
                call(argument)
        except (Exception, SystemExit) as error:
            self._note(recorder, error)

    def _note(self, recorder: Recorder, error: BaseException) -> None:
        if self._rebuild is None or isinstance(error, GreenroomError):
            raise error
        recorder.fault = _RAISED + traceback.format_exc().strip()

    def _settle(self, indexes: Sequence[int]) -> list[Episode]:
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

    def _find_faults(self) -> bool:
        found = False
        for label, array in self._floats:
            finite = np.isfinite(array)
            if not finite.all():
                found = True
                for index in np.flatnonzero(~finite.reshape(len(array), -1).all(-1)):
                    self.recorders[index].fault = self.recorders[index].fault or not_finite(label)
        return found

    def _recover(self, index: int) -> None:
        recorder = self.recorders[index]
        while recorder.fault:
            self._faults[index] = count = 1 if recorder.length >= HEALTHY_STEPS else self._faults[index] + 1
            raised, recorder.length = recorder.fault.startswith(_RAISED), 0
            if count >= (RAISES_IN_A_ROW if raised else FAULTS_IN_A_ROW):
                raise RunError(f"{count} episodes in a row have broken. {recorder.fault}")
            if raised:
                time.sleep(FIRST_PAUSE_SECONDS * 3 ** (count - 1))
            self._attempt(recorder, self._replace if raised else recorder.reset, index if raised else None)
            self._find_faults()

    def _replace(self, index: int) -> None:
        assert self._rebuild is not None
        self.recorders[index].env, self._seeds[index] = self._rebuild(index), env_seed(self._seeds[index])
        self.recorders[index].reset(self._seeds[index])


def _numbers(info: Any) -> dict[str, float]:
    found: dict[str, float] = {}
    for key, value in info.items() if isinstance(info, Mapping) else ():
        if isinstance(key, str) and isinstance(value, numbers.Real | np.bool_):
            with suppress(OverflowError):
                found[key] = float(value)
    return {key: value for key, value in found.items() if math.isfinite(value)}
