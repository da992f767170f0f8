"""What SAC, TD3 and DDPG share: critics of continuous actions, and the settings that go with them."""

import torch
from torch import Tensor, nn

from greenroom.common.policies.nn.encoders import Shapes, build_encoder
from greenroom.common.policies.nn.layers import Ensemble
from greenroom.common.policies.preprocessing import Tensors
from greenroom.common.policies.spec import NetworkSpec
from greenroom.learner.algorithms.diagnostics import q_range
from greenroom.learner.algorithms.settings import Hidden, RangedSettings, Rate, Rows


class ContinuousSettings(RangedSettings):
    hidden: Hidden = (256, 256)
    batch_size: Rows = 256

    target_tau: Rate = 0.005
    """Polyak coefficient (tau) of the target networks' soft updates."""


class Critics(nn.Module):
    """Q-functions that share an encoder of their own, apart from the policy's."""

    def __init__(self, count: int, shapes: Shapes, action_size: int, spec: NetworkSpec) -> None:
        super().__init__()
        self.encoder = build_encoder(shapes, spec)
        self.ensemble = Ensemble(count, self.encoder.size + action_size, spec)

    def forward(self, inputs: Tensors, action: Tensor) -> Tensor:
        """`[count, B]` values."""
        return self.ensemble.forward(torch.cat([self.encoder.forward(inputs), action], -1))


def regression(q_tm1: Tensor, target: Tensor, weight: Tensor) -> tuple[Tensor, Tensors]:
    """The weighted squared error of `[count, B]` values, with the priorities and metrics."""
    error = q_tm1 - target
    loss = (error.square() @ weight).sum()
    return loss, {"priority": error.detach().abs().mean(0), "critic_loss": loss.detach()} | q_range(target)
