"""The world model's prediction heads: two-hot scalars (reward and value), and the observation decoder."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from greenroom.common.policies.nn.encoders import Shapes
from greenroom.common.policies.nn.latents import ImageStages, symexp, symlog
from greenroom.common.policies.nn.layers import MLP, Dense
from greenroom.common.policies.nn.networks import SMALL_OUTPUT_GAIN
from greenroom.common.policies.preprocessing import Tensors
from greenroom.common.policies.spec import NetworkSpec

WIDEST_SYMLOG = 20.0
WIDEST_BIN = 1 / 3
FEWEST_PIXELS, FEWEST_NUMBERS = 32 * 32, 48
"""A smaller observation's reconstruction loss is scaled up to this size, or the KL loss would outweigh it."""


def two_hot_loss(logits: Tensor, target: Tensor, limit: float) -> Tensor:
    """Cross-entropy with the two bins on either side of `symlog(target)`, among bins from `-limit` to `limit`."""
    assert logits.shape[:-1] == target.shape
    last = logits.shape[-1] - 1
    position = ((symlog(target) + limit) * (last / 2 / limit)).clamp(0, last).unsqueeze(-1)
    shares = (1 - (position - torch.arange(last + 1, device=logits.device)).abs()).clamp_min(0)
    return -(shares * logits.log_softmax(-1)).sum(-1)


class TwoHot(nn.Module):
    """Predicts a number by classification, so that the size of its gradient does not depend on that of its target."""

    bins: Tensor

    def __init__(self, inputs: int, network: NetworkSpec, bins: int) -> None:
        super().__init__()
        self.logits = MLP(inputs, network.hidden, network, bins, SMALL_OUTPUT_GAIN)
        self.limit = min(WIDEST_SYMLOG, WIDEST_BIN * (bins - 1) / 2)
        self.register_buffer("bins", torch.linspace(-self.limit, self.limit, bins), persistent=False)

    def forward(self, state: Tensor) -> Tensor:
        return self.mean(self.logits.forward(state))

    def mean(self, logits: Tensor) -> Tensor:
        return symexp(logits.softmax(-1) @ self.bins)

    def loss(self, logits: Tensor, target: Tensor) -> Tensor:
        return two_hot_loss(logits, target.detach(), self.limit)


class ImageDecoder(nn.Module):
    """The encoder's stages backwards, with its padding cut off."""

    def __init__(self, inputs: int, shape: tuple[int, ...], first_channels: int, network: NetworkSpec) -> None:
        super().__init__()
        self.shape = shape
        self.stages = ImageStages(shape, first_channels)
        self.dense = Dense(inputs, math.prod(self.stages.smallest), network.init)
        self.layers = nn.Sequential()
        for before, after in pairwise(reversed(self.stages.channels)):
            self.layers.extend([nn.GroupNorm(1, before), nn.SiLU(), nn.ConvTranspose2d(before, after, 4, 2, 1)])
        with torch.no_grad():  # large errors at the start would make Adam's steps small for long after
            for parameter in self.layers[-1].parameters():
                parameter.mul_(0.1)

    def forward(self, state: Tensor) -> Tensor:
        images: Tensor = self.layers(self.dense.forward(state).reshape(-1, *self.stages.smallest))
        return images[..., : self.shape[1], : self.shape[2]].reshape(*state.shape[:-1], *self.shape)

    def loss(self, state: Tensor, images: Tensor) -> Tensor:
        zoom = max(1, FEWEST_PIXELS / math.prod(self.shape[1:]))
        return zoom * (self.forward(state) - images).square().sum((-3, -2, -1))


class Decoder(nn.Module):
    def __init__(self, inputs: int, shapes: Shapes, first_channels: int, network: NetworkSpec) -> None:
        super().__init__()
        self.images = {
            key: ImageDecoder(inputs, x, first_channels, network) for key, x in shapes.items() if len(x) == 3
        }
        self.convolutions = nn.ModuleList(self.images.values())
        flat = sum(shape[0] for shape in shapes.values() if len(shape) == 1)
        self.vectors = MLP(inputs, network.hidden, network, flat) if flat else None

    def loss(self, state: Tensor, inputs: Tensors) -> Tensor:
        """The squared error of each row, over pixels and over the symlog of everything else."""
        errors = [decoder.loss(state, inputs[key]) for key, decoder in self.images.items()]
        if self.vectors is not None:
            flat = torch.cat([x for key, x in inputs.items() if key not in self.images], -1)
            zoom = max(1, FEWEST_NUMBERS / flat.shape[-1])
            errors.append(zoom * (self.vectors.forward(state) - symlog(flat)).square().sum(-1))
        return torch.stack(errors).sum(0)
