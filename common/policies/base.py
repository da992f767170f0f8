"""What every policy does, whichever algorithm trains it."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from greenroom.common.chunks import Cell
from greenroom.common.policies.actions import ActionCodec, ActionScale
from greenroom.common.policies.nn.networks import Network
from greenroom.common.policies.preprocessing import Preprocessor, Tensors
from greenroom.common.policies.spec import PolicySpec


@dataclass(frozen=True)
class Exploration:
    """Makes a policy sample instead of acting greedily. Each family of policy adds its own kind of noise."""

    generator: torch.Generator
    epsilon: Tensor | None = None
    """Each env's probability of a uniformly random action."""


class Decision(NamedTuple):
    action: Tensor
    extras: Tensors
    state: Tensors


class Policy(nn.Module):
    """Acts for a batch of envs. A family supplies the network's outputs and `choose`."""

    network: Network

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__()
        self.spec = spec
        self.preprocess = Preprocessor(spec.spaces, spec.network)
        self.codec = ActionCodec(spec.spaces.actions)
        self.scale = ActionScale(spec.spaces.actions, spec.action_limit)
        self.extras: dict[str, Cell] = {}
        self._stacked = spec.spaces.observations if spec.network.frame_stack > 1 else {}

    def choose(
        self, features: Tensor, mask: Tensor | None, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensors]:
        """An action, and the extras to record with it. Without a generator the action is greedy."""
        raise NotImplementedError

    def choice_scores(self, features: Tensor, mask: Tensor | None) -> Tensor:
        """The Q-value or the probability of each discrete choice, laid out as a mask is."""
        raise NotImplementedError

    def exploration(self, generator: torch.Generator) -> Exploration:
        """How a trained policy explores outside its run, where no schedule applies."""
        return Exploration(generator)

    def initial_state(self, envs: int) -> Tensors:
        """The frames of each stacked leaf, under the leaf's name, and the recurrent `state`."""
        network = self.spec.network
        state = {
            name: torch.zeros(envs, network.frame_stack, *leaf.shape, dtype=getattr(torch, leaf.dtype))
            for name, leaf in self._stacked.items()
        }
        return state | ({"state": torch.zeros(envs, network.state_size)} if network.state_size else {})

    def forward(
        self, observation: Tensors, first: Tensor, state: Tensors, exploration: Exploration | None = None
    ) -> Decision:
        """`observation` has `[B, ...]` leaves, and a `mask` if the env gives one. The action still needs `scale`."""
        features, after = self.features(observation, first, state)
        mask = observation.get("mask")
        action, extras = self.choose(features, mask, exploration.generator if exploration else None)
        return Decision(self.explored(action, mask, exploration), extras, after)

    def features(self, observation: Tensors, first: Tensor, state: Tensors) -> tuple[Tensor, Tensors]:
        """What the head reads, and the next state."""
        inputs, after = self.inputs(observation, first, state)
        if self.network.core is None:
            return self.network.features(inputs), after
        row = {key: x.unsqueeze(0) for key, x in inputs.items()}
        after["state"] = self.network.features(row, first.unsqueeze(0), state["state"])[0]
        return after["state"], after

    def inputs(self, observation: Tensors, first: Tensor, state: Tensors) -> tuple[Tensors, Tensors]:
        """The preprocessed network inputs, and the frame stacks with this observation added."""
        after = {name: _push(state[name], observation[name], first) for name in self._stacked}
        return self.preprocess.forward(after or observation), after

    def explored(self, action: Tensor, mask: Tensor | None, exploration: Exploration | None) -> Tensor:
        """Epsilon-greedy: each env's action is replaced by a uniformly random one with probability epsilon."""
        if exploration is None or exploration.epsilon is None:
            return action
        envs = action.shape[0]
        chosen = torch.rand(envs, generator=exploration.generator) < exploration.epsilon
        uniform = self.codec.uniform(envs, mask, exploration.generator)
        return torch.where(chosen if self.codec.is_scalar else chosen[:, None], uniform, action)


def _push(frames: Tensor, frame: Tensor, first: Tensor) -> Tensor:
    """The `[B, stack, ...]` frames, oldest first, after one more. An episode starts with copies of its first."""
    frame = frame.unsqueeze(1)
    older = torch.where(first.reshape(-1, *[1] * (frames.ndim - 1)), frame, frames[:, 1:])
    return torch.cat([older, frame], 1)
