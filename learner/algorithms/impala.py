"""IMPALA (Espeholt et al., 2018): actors keep acting while the learner trains, and V-trace corrects for the lag."""

from collections.abc import Iterator
from typing import Annotated

import torch
from pydantic import Field

from greenroom.common.policies.preprocessing import Tensors
from greenroom.common.spaces import Arrays
from greenroom.learner.algorithms.actor_critic import ActorCritic, ActorCriticSettings, shares, whole_rollout
from greenroom.learner.algorithms.base import Moment
from greenroom.learner.algorithms.diagnostics import explained_variance
from greenroom.learner.algorithms.returns import vtrace
from greenroom.learner.algorithms.settings import Fraction, NonNegative, Positive, Rows
from greenroom.learner.windows import Windows


class ImpalaSettings(ActorCriticSettings):
    rollout_steps: Rows = 16
    learning_rate: Positive = 1e-3
    learning_rate_decay: Fraction = 1.0
    entropy_weight: NonNegative = 0.001

    max_lag_updates: Annotated[int, Field(ge=0, le=1000)] = 4
    """Largest policy lag, in updates: older rollouts are dropped. Raise it to keep more actors busy."""
    rho_clip: Positive = 1.0
    """V-trace's rho-bar: the cap on the importance weight of TD errors. It decides which policy's value is learned."""
    c_clip: Positive = 1.0
    """V-trace's c-bar: the cap on the importance weights in the trace. It trades variance for speed of convergence."""

    @property
    def lag_updates(self) -> int:
        return self.max_lag_updates


class Impala(ActorCritic[ImpalaSettings]):
    settings_type = ImpalaSettings

    def prepare(self, windows: Windows, moment: Moment) -> Iterator[Arrays]:
        settings = self.settings
        r_t, discount_t, valid_t = self.reward_scale.transitions(windows, settings)
        batch = whole_rollout(windows) | {name: windows.take(name, windows.index) for name in ("action", "log_prob")}
        batch |= {"reward": r_t, "discount": discount_t, "valid": valid_t}
        yield {name: x[None] for name, x in batch.items()} | {
            "weight": shares(valid_t[None]),
            "learning_rate": moment.learning_rate(settings, 1),
        }

    def update(self, batch: Tensors) -> Tensors:
        settings = self.settings
        weight = batch["weight"]
        distribution, v_t, _ = self.critic.forward(self.policy, batch)
        log_prob = distribution.log_prob(batch["action"])[:-1]
        with torch.no_grad():
            log_ratio = log_prob - batch["log_prob"][:-1]
            steps = (batch["reward"], batch["discount"], batch["valid"])
            target, advantage = vtrace(*steps, v_t, log_ratio.exp(), settings.rho_clip, settings.c_clip)
        policy_loss = -(log_prob * advantage * weight).sum()
        value_loss = ((v_t[:-1] - target).square() * weight).sum()
        entropy = (distribution.entropy()[:-1] * weight).sum()
        loss = policy_loss + settings.value_weight * value_loss - settings.entropy_weight * entropy
        norm = self.adam.step(loss, batch["learning_rate"])
        metrics = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy, "grad_norm": norm}
        metrics["explained_variance"] = explained_variance(v_t[:-1], target, weight)
        return {name: x.detach() for name, x in metrics.items()} | {"kl": 0.5 * (log_ratio.square() * weight).sum()}
