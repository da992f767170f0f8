"""An encoder of your own: a residual block over all the observation's leaves.

greenroom train CartPole-v1 --set encoder=examples/residual_encoder.py:ResidualEncoder
"""

import math

import torch
from torch import Tensor, nn

WIDTH = 64


class ResidualEncoder(nn.Module):
    """It is built from each leaf's shape: `(features,)`, or `(channels, height, width)` for an image."""

    def __init__(self, shapes: dict[str, tuple[int, ...]]) -> None:
        super().__init__()
        self.embed = nn.Linear(sum(math.prod(shape) for shape in shapes.values()), WIDTH)
        self.block = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))

    def forward(self, leaves: dict[str, Tensor]) -> Tensor:
        """From `[batch, *shape]` floats, already scaled, to `[batch, features]`."""
        x: Tensor = self.embed(torch.cat([leaf.flatten(1) for leaf in leaves.values()], 1))
        residual: Tensor = self.block(x)
        return x + residual
