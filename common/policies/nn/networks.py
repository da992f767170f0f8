"""The network that every family of policy is built on."""

import torch
from torch import Tensor, nn

from greenroom.common.policies.nn.encoders import Shapes, build_encoder
from greenroom.common.policies.nn.layers import MLP
from greenroom.common.policies.preprocessing import Tensors
from greenroom.common.policies.spec import NetworkSpec

SMALL_OUTPUT_GAIN = 0.01  # a new policy is close to uniform, whatever it observes


class Core(nn.Module):
    """A GRU whose state is cleared on an episode's first row."""

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.cell = nn.GRUCell(inputs, size)

    def forward(self, x: Tensor, first: Tensor, state: Tensor) -> Tensor:
        """The state after each of `[T, B, inputs]` rows, given the `[B, size]` state before them."""
        states = []
        for x_t, keep_t in zip(x.unbind(), (~first).unsqueeze(-1).float().unbind(), strict=True):
            state = self.cell.forward(x_t, state * keep_t)
            states.append(state)
        return torch.stack(states)


class Network(nn.Module):
    """Encoder, all hidden layers but the last, the core if there is one, then the head: the last and the output."""

    def __init__(
        self,
        shapes: Shapes,
        spec: NetworkSpec,
        outputs: int,
        output_gain: float = SMALL_OUTPUT_GAIN,
        noise_scale: float = 0.0,
    ) -> None:
        super().__init__()
        self.encoder = build_encoder(shapes, spec)
        self.body = MLP(self.encoder.size, spec.hidden[:-1], spec)
        self.core = Core(self.body.size, spec.state_size) if spec.state_size else None
        self.feature_size = spec.state_size or self.body.size
        self.head = MLP(self.feature_size, spec.hidden[-1:], spec, outputs, output_gain, noise_scale)

    def features(self, inputs: Tensors, first: Tensor | None = None, state: Tensor | None = None) -> Tensor:
        """What the head reads. With a core, inputs are `[T, B, ...]` and each row's features are also its state."""
        x = self.body.forward(self.encoder.forward(inputs))
        if self.core is None:
            return x
        assert first is not None
        assert state is not None
        return self.core.forward(x, first, state)

    def forward(self, inputs: Tensors, noise: Tensor | None = None) -> Tensor:
        """The outputs of a network without a core."""
        return self.head.forward(self.features(inputs), noise)
