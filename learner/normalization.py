"""The statistics by which a policy standardises its observations."""

import numpy as np
import torch
from torch import nn

from greenroom.common.chunks import Layout
from greenroom.common.policies.base import Policy
from greenroom.common.spaces import Arrays
from greenroom.learner.algorithms.moments import RunningMoments

LEAST_VARIANCE = 1e-8
MOST_WAITING_BYTES = 1 << 18


class ObservationStatistics:
    """They grow as chunks arrive, and reach the policy only at `apply_to_policy`, between rounds of updates."""

    def __init__(self, policy: Policy, layout: Layout) -> None:
        self._normalizers, self._rows = policy.preprocess.normalizers(), layout.acted
        self._moments = {name: RunningMoments(tuple(x.mean.shape)) for name, x in self._normalizers.items()}
        self._waiting: list[Arrays] = []  # small chunks are merged together, since merging costs per call
        self._waiting_bytes, self._changed = 0, False

    def module(self) -> nn.Module:
        """What a checkpoint keeps."""
        self._merge()
        return nn.ModuleDict({"moments": nn.ModuleDict(self._moments)})

    def add(self, chunk: Arrays) -> None:
        if self._moments:
            self._waiting.append(seen := {name: chunk[name][self._rows] for name in self._moments})
            self._waiting_bytes += sum(x.nbytes for x in seen.values())
            self._changed = True
            if self._waiting_bytes > MOST_WAITING_BYTES:
                self._merge()

    def take_from_policy(self, count: int) -> None:
        """Go on from the statistics that the policy holds, as if they came from so many observations."""
        for name, normalizer in self._normalizers.items():
            moments = self._moments[name]
            moments.count.fill_(count)
            moments.mean.copy_(normalizer.mean)
            moments.variance.copy_((normalizer.inverse_std.double() ** -2 - LEAST_VARIANCE).clamp_min(0))

    def apply_to_policy(self) -> None:
        if self._changed:
            self._merge()
            for name, normalizer in self._normalizers.items():
                moments = self._moments[name]
                normalizer.mean.copy_(moments.mean.float(), non_blocking=True)
                normalizer.inverse_std.copy_(torch.rsqrt(moments.variance + LEAST_VARIANCE).float(), non_blocking=True)
            self._changed = False

    def _merge(self) -> None:
        for name, moments in self._moments.items() if self._waiting else ():
            moments.add(np.concatenate([seen[name] for seen in self._waiting], 1).reshape(-1, *moments.mean.shape))
        self._waiting, self._waiting_bytes = [], 0
