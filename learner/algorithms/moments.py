"""Running means and variances."""

import numpy as np
import torch
from torch import Tensor, nn

from greenroom.common.spaces import Array


class RunningMoments(nn.Module):
    """Of all the values seen, merged a batch at a time (Chan et al., 1979). It stays on the host, in float64."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, shape: tuple[int, ...] = ()) -> None:
        super().__init__()
        for name, size in (("count", ()), ("mean", shape), ("variance", shape)):
            self.register_buffer(name, torch.zeros(size, dtype=torch.float64))

    def add(self, values: Array) -> None:
        """`[N, *shape]` more."""
        if not len(values):
            return
        count, mean, variance = self.count.numpy(), self.mean.numpy(), self.variance.numpy()
        series = np.ascontiguousarray(values.T, np.float64)  # NumPy sums along the last axis many times faster
        count += len(values)
        share, shift = len(values) / count, series.mean(-1).T - mean
        variance += share * (series.var(-1).T - variance) + share * (1 - share) * shift**2
        mean += share * shift
