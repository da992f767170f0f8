"""The statistics by which a policy standardises its observations."""

import torch
from torch import nn

from greenroom.common.chunks import Layout
from greenroom.common.policies.base import Policy
from greenroom.common.spaces import Arrays
from greenroom.learner.algorithms.moments import RunningMoments

LEAST_VARIANCE = 1e-8


class ObservationStatistics(nn.Module):
    """They grow as chunks arrive, and reach the policy only at `apply_to_policy`, between rounds of updates."""

    def __init__(self, policy: Policy, layout: Layout) -> None:
        super().__init__()
        self._normalizers, self._rows = policy.preprocess.normalizers(), layout.acted
        self._moments = {name: RunningMoments(tuple(x.mean.shape)) for name, x in self._normalizers.items()}
        self.moments = nn.ModuleDict(self._moments)
        self._changed = False

    def add(self, chunk: Arrays) -> None:
        for name, moments in self._moments.items():
            moments.add(chunk[name][self._rows].reshape(-1, *moments.mean.shape))
        self._changed = True

    def take_from_policy(self, count: int) -> None:
        """Go on from the statistics that the policy holds, as if they came from so many observations."""
        for name, normalizer in self._normalizers.items():
            moments = self._moments[name]
            moments.count.fill_(count)
            moments.mean.copy_(normalizer.mean)
            moments.variance.copy_((normalizer.inverse_std.double() ** -2 - LEAST_VARIANCE).clamp_min(0))

    def apply_to_policy(self) -> None:
        if self._changed:
            for name, normalizer in self._normalizers.items():
                moments = self._moments[name]
                normalizer.mean.copy_(moments.mean.float(), non_blocking=True)
                normalizer.inverse_std.copy_(torch.rsqrt(moments.variance + LEAST_VARIANCE).float(), non_blocking=True)
            self._changed = False
