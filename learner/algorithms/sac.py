"""Soft actor-critic (Haarnoja et al., 2018), with twin critics and a learned temperature."""

import math
from collections.abc import Iterator

import torch
from torch import nn

from greenroom.common.policies.preprocessing import Tensors
from greenroom.common.policies.spec import PolicySpec, SquashedGaussianSpec
from greenroom.common.policies.squashed_gaussian import SquashedGaussianPolicy
from greenroom.common.spaces import Arrays, Spaces
from greenroom.learner.algorithms.base import Algorithm, Moment
from greenroom.learner.algorithms.critics import ContinuousSettings, Critics, regression
from greenroom.learner.algorithms.losses import soft_target
from greenroom.learner.algorithms.optimize import Adam, Target
from greenroom.learner.algorithms.replayed import both_ends, n_step_block, n_step_window
from greenroom.learner.algorithms.settings import Positive
from greenroom.learner.windows import Windows


class SacSettings(ContinuousSettings):
    initial_temperature: Positive = 0.2
    """Initial entropy temperature (alpha). It is then tuned automatically."""
    target_entropy: float | None = None
    """Target entropy for tuning the temperature. By default, minus the number of action dimensions."""


class Sac(Algorithm[SacSettings]):
    """An n-step target adds entropy at its bootstrap only, since an older policy took the steps before it."""

    settings_type = SacSettings
    action_kinds = ("box",)
    policy: SquashedGaussianPolicy

    def __init__(self, settings: SacSettings, spaces: Spaces, device: torch.device) -> None:
        super().__init__(settings, spaces, device)
        settings.check_bounds(spaces)
        network = settings.network()
        size = spaces.actions.size
        output = SquashedGaussianSpec()
        spec = PolicySpec(spaces=spaces, network=network, output=output, action_limit=settings.action_limit)
        self.window = n_step_window(settings)
        self.policy = SquashedGaussianPolicy(spec).to(device)
        self.critics = Critics(2, self.policy.preprocess.shapes, size, network).to(device)
        self.target = Target(self.critics)
        self.log_temperature = nn.Parameter(torch.full((), math.log(settings.initial_temperature), device=device))
        self.target_entropy = -size if settings.target_entropy is None else settings.target_entropy
        self.critic_adam = Adam(self.critics.parameters(), settings.max_grad_norm)
        self.policy_adam = Adam([*self.policy.parameters(), self.log_temperature], settings.max_grad_norm)

    def prepare(self, windows: Windows, moment: Moment) -> Iterator[Arrays]:
        count, batch_size = windows.starts.shape
        noise = moment.normal(count, 2, batch_size, self.spaces.actions.size)
        yield n_step_block(windows, self.settings, moment) | {"noise": noise}

    def update(self, batch: Tensors) -> Tensors:
        policy = self.policy
        weight = batch["weight"]
        inputs_tm1, inputs_t = both_ends(policy, batch)
        noise_tm1, noise_t = batch["noise"].unbind()
        with torch.no_grad():
            temperature = self.log_temperature.exp()
            action_t, log_prob_t = policy.sample(policy.network.forward(inputs_t), noise_t)
            q_t = self.target.module.forward(inputs_t, action_t)
            target = soft_target(batch["reward"], batch["discount"], q_t, log_prob_t, temperature)
        critic_loss, results = regression(self.critics.forward(inputs_tm1, batch["action"]), target, weight)
        results["grad_norm"] = self.critic_adam.step(critic_loss, batch["learning_rate"])

        action, log_prob = policy.sample(policy.network.forward(inputs_tm1), noise_tm1)
        policy_loss = (temperature * log_prob - self.critics.forward(inputs_tm1, action).amin(0)) @ weight
        entropy_excess = (-self.target_entropy - log_prob.detach()) @ weight
        loss = torch.addcmul(policy_loss, self.log_temperature, entropy_excess)
        results["policy_grad_norm"] = self.policy_adam.step(loss, batch["learning_rate"])
        self.target.follow(self.settings.target_tau)
        results |= {"policy_loss": policy_loss.detach(), "temperature": temperature}
        return results | {"entropy": -log_prob_t.mean()}
