"""The interface between the learner's loop and an algorithm."""

from collections.abc import Callable, Iterator, Mapping
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import nn

from greenroom.common.chunks import Window
from greenroom.common.policies.base import Policy
from greenroom.common.policies.preprocessing import Tensors
from greenroom.common.spaces import Array, Arrays, Spaces
from greenroom.learner.algorithms.settings import AlgorithmSettings
from greenroom.learner.windows import Windows

S = TypeVar("S", bound=AlgorithmSettings)

Update = Callable[[Tensors], Tensors]


class Moment(NamedTuple):
    """The run's update count, progress and random generator at the time when a batch is prepared."""

    updates: int
    progress: float
    """The fraction of the run that is done, from 0 to 1."""
    rng: np.random.Generator
    """The source of all the randomness in an update."""

    def schedule(self, start: float, decay: float, updates: int) -> Array:
        """A linear schedule from `start` to `start × (1 - decay)`: its current value, once for each update."""
        return np.full(updates, start * (1 - decay * self.progress), np.float32)

    def learning_rate(self, settings: AlgorithmSettings, updates: int) -> Array:
        """Its current value, once for each update."""
        return np.full(updates, settings.learning_rate_at(self.progress), np.float32)

    def normal(self, *shape: int) -> Array:
        return self.rng.standard_normal(shape, np.float32)


class Algorithm(nn.Module, Generic[S]):
    """A policy and how to improve it. All that changes in training is a parameter or a buffer of this module."""

    settings_type: ClassVar[type[AlgorithmSettings]]
    action_kinds: ClassVar[tuple[str, ...]]
    """The kinds of action space that it supports: `discrete`, `multi_discrete`, `box` or `mixed`."""

    policy: Policy
    window: Window

    def __init__(self, settings: S, spaces: Spaces, device: torch.device) -> None:
        super().__init__()
        self.settings, self.spaces, self.device = settings, spaces, device

    def prepare(self, windows: Windows, moment: Moment) -> Iterator[Arrays]:
        """Build batches on the CPU: blocks of arrays whose first axis has an entry for each update.

        Gathering, returns, shuffling, noise and schedules belong here, so that `update` can be captured whole.
        """
        raise NotImplementedError

    def update(self, batch: Tensors) -> Tensors:
        """One step, as a function of the module's state and the batch: static shapes, no `.item()`, no randomness.

        Returns scalar metrics and, for replayed data, each window's `priority`.
        """
        raise NotImplementedError

    def update_at(self, updates: int) -> Update:
        """The update function to use after this many updates, if there are several. It is called ahead of time."""
        return self.update

    def warnings(self, metrics: Mapping[str, float]) -> list[str]:
        """Warnings for the user, given recent means of the metrics."""
        return []

    def pictures(self) -> Arrays:
        """`[height, width, 3]` bytes for TensorBoard, by name. It must leave the state as it is."""
        return {}
