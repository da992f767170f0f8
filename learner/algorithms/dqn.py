"""DQN (Mnih et al., 2015), C51 (Bellemare et al., 2017), QR-DQN (Dabney et al., 2018) and Rainbow.

They share one update, and differ in the head and in the loss.
"""

from collections.abc import Iterator, Mapping
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from greenroom.common.policies.preprocessing import Tensors
from greenroom.common.policies.q_values import QValuesPolicy
from greenroom.common.policies.spec import PolicySpec
from greenroom.common.spaces import Arrays, Spaces
from greenroom.learner.algorithms.base import Algorithm, Moment, Update
from greenroom.learner.algorithms.diagnostics import q_range
from greenroom.learner.algorithms.losses import project, quantile_huber
from greenroom.learner.algorithms.optimize import Adam, Target
from greenroom.learner.algorithms.q_settings import C51Settings, DqnSettings, QrDqnSettings, RainbowSettings
from greenroom.learner.algorithms.replayed import both_ends, n_step_block, n_step_window
from greenroom.learner.windows import Windows

Q = TypeVar("Q", bound=DqnSettings)

WORRYING_CLIPPED_MASS = 0.25


class QLearning(Algorithm[Q]):
    action_kinds = ("discrete", "multi_discrete")
    policy: QValuesPolicy

    def __init__(self, settings: Q, spaces: Spaces, device: torch.device) -> None:
        super().__init__(settings, spaces, device)
        output = settings.output()
        self.window = n_step_window(settings)
        self.policy = QValuesPolicy(PolicySpec(spaces=spaces, network=settings.network(), output=output), output)
        self.policy.to(device)
        self.target = Target(self.policy.network)
        self.adam = Adam(self.policy.parameters(), settings.max_grad_norm)

    def loss(self, atoms_tm1: Tensor, atoms_t: Tensor, reward: Tensor, discount: Tensor) -> tuple[Tensor, Tensors]:
        """The `[B]` loss, with the `priority` and any metrics, from `[B, atoms]` outputs and `[B, 1]` returns."""
        raise NotImplementedError

    def prepare(self, windows: Windows, moment: Moment) -> Iterator[Arrays]:
        block = n_step_block(windows, self.settings, moment)
        size = self.policy.noise_size
        yield block | ({"noise": moment.normal(len(windows.starts), 3, size)} if size else {})

    def update_at(self, updates: int) -> Update:
        return self.update if (updates + 1) % self.settings.target_every_updates == 0 else self.update_online

    def update(self, batch: Tensors) -> Tensors:
        """An update of the online network, followed by one of the target network."""
        results, atoms_tm1 = self._learn(batch)
        self.target.follow(self.settings.target_tau)
        return results | q_range(self.policy.values(atoms_tm1.detach()))

    def update_online(self, batch: Tensors) -> Tensors:
        return self._learn(batch)[0]

    def _learn(self, batch: Tensors) -> tuple[Tensors, Tensor]:
        policy = self.policy
        inputs_tm1, inputs_t = both_ends(policy, batch)
        noise = batch["noise"].unbind() if policy.noise_size else (None, None, None)
        with torch.inference_mode():
            valued = policy.atoms(self.target.module.forward(inputs_t, noise[0]))
            chosen_by = policy.atoms(policy.network.forward(inputs_t, noise[1])) if self.settings.double_q else valued
            action_t = policy.greedy(chosen_by, batch["mask"][1] if "mask" in batch else None)
            atoms_t = policy.select(valued, action_t)
        atoms_tm1 = policy.select(policy.atoms(policy.network.forward(inputs_tm1, noise[2])), batch["action"])
        losses, results = self.loss(atoms_tm1, atoms_t, batch["reward"].unsqueeze(-1), batch["discount"].unsqueeze(-1))
        loss = losses.dot(batch["weight"])
        norm = self.adam.step(loss, batch["learning_rate"])
        return results | {"loss": loss.detach(), "grad_norm": norm}, atoms_tm1


class Dqn(QLearning[DqnSettings]):
    settings_type = DqnSettings

    def loss(self, atoms_tm1: Tensor, atoms_t: Tensor, reward: Tensor, discount: Tensor) -> tuple[Tensor, Tensors]:
        q_tm1, target = atoms_tm1.squeeze(-1), torch.addcmul(reward, discount, atoms_t).squeeze(-1)
        return functional.huber_loss(q_tm1, target, reduction="none"), {"priority": (target - q_tm1.detach()).abs()}


class QrDqn(QLearning[QrDqnSettings]):
    settings_type = QrDqnSettings

    def loss(self, atoms_tm1: Tensor, atoms_t: Tensor, reward: Tensor, discount: Tensor) -> tuple[Tensor, Tensors]:
        losses = quantile_huber(atoms_tm1, torch.addcmul(reward, discount, atoms_t), self.settings.huber_kappa)
        return losses, {"priority": losses.detach() / self.settings.quantiles}


class C51(QLearning[C51Settings]):
    settings_type = C51Settings

    def prepare(self, windows: Windows, moment: Moment) -> Iterator[Arrays]:
        if moment.updates == 0:
            low, high = self.settings.return_range or self._likely_range(windows)
            self.policy.support.copy_(torch.linspace(low, high, self.settings.atoms).to(self.device))
        return super().prepare(windows, moment)

    def loss(self, atoms_tm1: Tensor, atoms_t: Tensor, reward: Tensor, discount: Tensor) -> tuple[Tensor, Tensors]:
        support = self.policy.support
        returns = torch.addcmul(reward, discount, support)
        probabilities = atoms_t.softmax(-1)
        target = project(returns, probabilities, support)
        losses = -(target * atoms_tm1.log_softmax(-1)).sum(-1)
        divergence = losses.detach() + torch.xlogy(target, target).sum(-1)  # Rainbow's priority
        clipped = (probabilities * ((returns < support[0]) | (returns > support[-1]))).sum(-1).mean()
        return losses, {"priority": divergence.clamp_min(0), "clipped_mass": clipped}

    def warnings(self, metrics: Mapping[str, float]) -> list[str]:
        if metrics.get("clipped_mass", 0) < WORRYING_CLIPPED_MASS:
            return []
        low, high = self.policy.support[[0, -1]].tolist()
        return [f"Mass is piling up at an edge of the support, {low:.3g} to {high:.3g}. Set a wider return_range."]

    def _likely_range(self, windows: Windows) -> tuple[float, float]:
        """A symmetric support that holds the discounted sum of the mean reward, and three times the largest reward."""
        rewards = np.abs(windows.reward_transform(windows.rows["reward"][~windows.rows["first"]]))
        rewards = rewards.clip(0, 1) if self.settings.clip_rewards else rewards
        if not rewards.any():
            return -10.0, 10.0
        bound = float(max(1.1 * rewards.mean() / max(1 - self.settings.gamma, 1e-3), 3 * rewards.max()))
        return -bound, bound


class Rainbow(C51):
    settings_type = RainbowSettings
