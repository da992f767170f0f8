"""An algorithm of your own: deep Expected SARSA, which bootstraps from a softmax over the next values.

greenroom train CartPole-v1 --algo examples/expected_sarsa.py:ExpectedSarsa --steps 30k --set temperature=0.05

The parts imported here are experimental, and may change between releases.
"""

from collections.abc import Iterator

import torch
from torch.nn import functional

from greenroom.common.distributions import forbid
from greenroom.common.policies.q_values import QValuesPolicy
from greenroom.common.policies.spec import PolicySpec, QValuesSpec
from greenroom.common.preprocessing import Tensors
from greenroom.common.spaces import Arrays, Spaces
from greenroom.learner.algorithms.base import Algorithm, Moment
from greenroom.learner.algorithms.optimize import Adam, Target
from greenroom.learner.algorithms.replayed import both_ends, n_step_block, n_step_window
from greenroom.learner.algorithms.settings import Epsilon, Positive, ReplaySettings
from greenroom.learner.windows import Windows


class ExpectedSarsaSettings(ReplaySettings):
    """Deriving from `ReplaySettings` brings prioritized replay and the limiter. Every field works with `--set`."""

    learning_rate: Positive = 1e-3
    updates_per_step: Positive = 0.25
    temperature: Positive = 0.1

    def epsilon(self, env_steps: int, total_steps: int) -> Epsilon:
        return Epsilon(1.0 if env_steps < self.warmup_steps else 0.05)


class ExpectedSarsa(Algorithm[ExpectedSarsaSettings]):
    settings_type = ExpectedSarsaSettings
    action_kinds = ("discrete",)

    def __init__(self, settings: ExpectedSarsaSettings, spaces: Spaces, device: torch.device) -> None:
        super().__init__(settings, spaces, device)
        output = QValuesSpec(dueling=False)
        self.window = n_step_window(settings)
        self.policy = QValuesPolicy(PolicySpec(spaces=spaces, network=settings.network(), output=output), output)
        self.policy.to(device)
        self.target = Target(self.policy.network)
        self.adam = Adam(self.policy.parameters(), settings.max_grad_norm)

    def prepare(self, windows: Windows, moment: Moment) -> Iterator[Arrays]:
        yield n_step_block(windows, self.settings, moment)

    def update(self, batch: Tensors) -> Tensors:
        inputs_tm1, inputs_t = both_ends(self.policy, batch)
        with torch.no_grad():
            q_t = self.target.module(inputs_t)
            logits = forbid(q_t / self.settings.temperature, batch["mask"][1] if "mask" in batch else None)
            target = batch["reward"] + batch["discount"] * (logits.softmax(-1) * q_t).sum(-1)
        q_tm1 = self.policy.network(inputs_tm1).gather(1, batch["action"][:, None])[:, 0]
        loss = functional.huber_loss(q_tm1, target, reduction="none") @ batch["weight"]
        self.adam.step(loss, batch["learning_rate"])
        self.target.follow(0.02)
        return {"loss": loss.detach(), "priority": (target - q_tm1.detach()).abs()}
