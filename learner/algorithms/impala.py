"""IMPALA (Espeholt et al., 2018): actors keep acting while the learner trains, and V-trace corrects for the lag."""

from collections.abc import Iterator
from typing import Annotated

import torch
from pydantic import Field

from greenroom.common.chunks import Window
from greenroom.common.policies.preprocessing import Tensors
from greenroom.common.policies.stochastic import StochasticPolicy
from greenroom.common.spaces import Arrays, Spaces
from greenroom.learner.algorithms.actor_critic import (
    ADAM_EPS,
    ActorCriticSettings,
    Critic,
    RewardScale,
    shares,
    whole_rollout,
)
from greenroom.learner.algorithms.base import Algorithm, Moment
from greenroom.learner.algorithms.diagnostics import explained_variance
from greenroom.learner.algorithms.optimize import Adam
from greenroom.learner.algorithms.returns import vtrace
from greenroom.learner.algorithms.settings import Fraction, NonNegative, Positive, Rows
from greenroom.learner.windows import Windows


class ImpalaSettings(ActorCriticSettings):
    rollout_steps: Rows = 16
    learning_rate: Positive = 1e-3
    learning_rate_decay: Fraction = 1.0
    entropy_weight: NonNegative = 0.001

    max_lag_updates: Annotated[int, Field(ge=0, le=1000)] = 4
    """Data from a policy that is more updates behind is dropped. Raise it to keep more actors at work."""
    rho_clip: Positive = 1.0
    """The largest importance weight on an error, which decides whose value function is learned."""
    c_clip: Positive = 1.0
    """The largest importance weight in a trace, which decides how fast it is learned."""

    @property
    def lag_updates(self) -> int:
        return self.max_lag_updates


class Impala(Algorithm[ImpalaSettings]):
    settings_type = ImpalaSettings
    action_kinds = ("discrete", "multi_discrete", "box")
    policy: StochasticPolicy

    def __init__(self, settings: ImpalaSettings, spaces: Spaces, device: torch.device) -> None:
        super().__init__(settings, spaces, device)
        self.window = Window(length=settings.rollout_steps + 1, period=settings.rollout_steps)
        self.policy = settings.policy(spaces).to(device)
        self.critic = Critic(self.policy).to(device)
        self.reward_scale = RewardScale()
        self.adam = Adam([*self.policy.parameters(), *self.critic.parameters()], settings.max_grad_norm, ADAM_EPS)

    def prepare(self, windows: Windows, moment: Moment) -> Iterator[Arrays]:
        settings = self.settings
        r_t, discount_t, valid_t = self.reward_scale.transitions(windows, settings)
        batch = whole_rollout(windows) | {name: windows.take(name, windows.index) for name in ("action", "log_prob")}
        batch |= {"reward": r_t, "discount": discount_t, "valid": valid_t}
        yield {name: x[None] for name, x in batch.items()} | {
            "weight": shares(valid_t[None]),
            "learning_rate": moment.schedule(settings.learning_rate, settings.learning_rate_decay, 1),
        }

    def update(self, batch: Tensors) -> Tensors:
        settings, weight = self.settings, batch["weight"]
        distribution, v_t, _ = self.critic.forward(self.policy, batch)
        log_prob = distribution.log_prob(batch["action"])[:-1]
        with torch.no_grad():
            log_ratio = log_prob - batch["log_prob"][:-1]
            target, advantage = vtrace(
                batch["reward"],
                batch["discount"],
                batch["valid"],
                v_t,
                log_ratio.exp(),
                settings.rho_clip,
                settings.c_clip,
            )
        policy_loss = -(log_prob * advantage * weight).sum()
        value_loss = ((v_t[:-1] - target).square() * weight).sum()
        entropy = (distribution.entropy()[:-1] * weight).sum()
        loss = policy_loss + settings.value_weight * value_loss - settings.entropy_weight * entropy
        norm = self.adam.step(loss, batch["learning_rate"])
        metrics = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy, "grad_norm": norm}
        metrics["explained_variance"] = explained_variance(v_t[:-1], target, weight)
        return {name: x.detach() for name, x in metrics.items()} | {"kl": 0.5 * (log_ratio.square() * weight).sum()}
