"""What PPO, A2C and IMPALA share: a stochastic policy with a value function, and scaled rewards."""

import math
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from greenroom.common.chunks import Window
from greenroom.common.distributions import Distribution
from greenroom.common.errors import UsageError
from greenroom.common.policies.nn.layers import MLP
from greenroom.common.policies.nn.networks import Network
from greenroom.common.policies.preprocessing import Tensors
from greenroom.common.policies.spec import Activation, Init, PolicySpec, StochasticSpec, Width
from greenroom.common.policies.stochastic import StochasticPolicy
from greenroom.common.spaces import Array, Arrays, Spaces
from greenroom.learner.algorithms.base import Algorithm
from greenroom.learner.algorithms.moments import RunningMoments
from greenroom.learner.algorithms.optimize import Adam
from greenroom.learner.algorithms.returns import discounted_sum
from greenroom.learner.algorithms.settings import NonNegative, Positive, RolloutSettings
from greenroom.learner.windows import Transitions, Windows

ADAM_EPS = 1e-5
LARGEST_SCALED_REWARD = 10.0


class ActorCriticSettings(RolloutSettings):
    activation: Activation = "tanh"
    init: Init = "orthogonal"
    max_grad_norm: Positive | None = 0.5

    recurrent: bool = False
    """Use a recurrent policy (a GRU), for partially observable envs."""
    state_size: Width = 64
    """Size of the GRU's hidden state."""
    entropy_weight: NonNegative = 0.0
    """Entropy bonus coefficient."""
    value_weight: Positive = 0.5
    """Value loss coefficient."""
    scale_rewards: bool = True
    """Divide rewards by the running root mean square of their discounted sums, and remove a large constant offset."""
    initial_std: Positive = 1.0
    """Initial standard deviation of a Gaussian policy, with actions scaled to [-1, 1]."""

    def unused(self) -> dict[str, str]:
        return {} if self.recurrent else {"state_size": "recurrent=false"}


class Outputs(NamedTuple):
    distribution: Distribution
    value: Tensor
    features: Tensor


class Critic(nn.Module):
    """The value function: a separate network or, with images or a GRU, a head on the policy's features."""

    def __init__(self, policy: StochasticPolicy) -> None:
        super().__init__()
        spec = policy.spec.network
        self.shared = policy.spec.spaces.has_images or spec.state_size > 0
        self.value: MLP | Network
        if self.shared:
            self.value = MLP(policy.network.feature_size, spec.hidden[-1:], spec, outputs=1)
        else:
            self.value = Network(policy.preprocess.shapes, spec, outputs=1, output_gain=1.0)

    def forward(self, policy: StochasticPolicy, batch: Tensors) -> Outputs:
        """The action distribution and the value. A recurrent policy needs `[T, B]` rows with `first` and `state`."""
        inputs = policy.preprocess.forward(batch)
        features = policy.network.features(inputs, batch.get("first"), batch.get("state"))
        value = self.value.forward(features) if isinstance(self.value, MLP) else self.value.forward(inputs)
        return Outputs(policy.distribution(features, batch.get("mask")), value.squeeze(-1), features)


class RewardScale(RunningMoments):
    def transitions(self, windows: Windows, settings: ActorCriticSettings) -> Transitions:
        """A rollout's transitions, with rewards in the units that the value function is learned in."""
        transitions = windows.transitions(settings.gamma, settings.clip_rewards)
        if not settings.scale_rewards:
            return transitions
        self.add(discounted_sum(transitions.r_t, transitions.valid_t, settings.gamma)[transitions.valid_t])
        scale = math.sqrt(self.variance.item() + self.mean.item() ** 2) or 1.0
        return transitions._replace(r_t=(transitions.r_t / scale).clip(-LARGEST_SCALED_REWARD, LARGEST_SCALED_REWARD))


S = TypeVar("S", bound=ActorCriticSettings)


class ActorCritic(Algorithm[S]):
    action_kinds = ("discrete", "multi_discrete", "box", "mixed")
    policy: StochasticPolicy

    def __init__(self, settings: S, spaces: Spaces, device: torch.device) -> None:
        super().__init__(settings, spaces, device)
        if not spaces.actions.continuous and settings.initial_std != 1:
            raise UsageError("initial_std has no effect on discrete actions. Leave it out.")
        output = StochasticSpec(initial_std=settings.initial_std)
        network = settings.network().model_copy(update={"state_size": settings.state_size * settings.recurrent})
        self.window = Window(length=settings.rollout_steps + 1, period=settings.rollout_steps)
        self.policy = StochasticPolicy(PolicySpec(spaces=spaces, network=network, output=output), output).to(device)
        self.critic = Critic(self.policy).to(device)
        self.reward_scale = RewardScale()
        self.adam = Adam([*self.policy.parameters(), *self.critic.parameters()], settings.max_grad_norm, ADAM_EPS)


def critic_inputs(windows: Windows, rows: Array) -> Arrays:
    """What `Critic` needs for these rows, apart from a recurrent policy's state before them."""
    seen = windows.observations(rows)
    return seen if windows.state is None else seen | {"first": windows.take("first", rows)}


def whole_rollout(windows: Windows) -> Arrays:
    """What `Critic` needs for all the `[T + 1, B]` rows."""
    return critic_inputs(windows, windows.index) | ({} if windows.state is None else {"state": windows.state})


def shares(valid: Array) -> Array:
    """For `[updates, ...]` flags, weights whose weighted sum is each update's mean over its valid steps."""
    counts = valid.sum(tuple(range(1, valid.ndim)), keepdims=True)
    return np.asarray(valid / np.maximum(counts, 1), np.float32)
