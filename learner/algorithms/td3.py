"""TD3 (Fujimoto et al., 2018), and DDPG (Lillicrap et al., 2016), which is TD3 with its three fixes off."""

from collections.abc import Iterator

import torch

from greenroom.common.policies.deterministic import DeterministicPolicy
from greenroom.common.policies.preprocessing import Tensors
from greenroom.common.policies.spec import DeterministicSpec, PolicySpec, Scale
from greenroom.common.spaces import Arrays, Spaces
from greenroom.learner.algorithms.base import Algorithm, Moment, Update
from greenroom.learner.algorithms.critics import ContinuousSettings, Critics, regression
from greenroom.learner.algorithms.optimize import Adam, Target
from greenroom.learner.algorithms.replayed import both_ends, n_step_block, n_step_window
from greenroom.learner.algorithms.settings import Count, NonNegative, Positive
from greenroom.learner.windows import Windows


class Td3Settings(ContinuousSettings):
    exploration_noise: Scale = 0.1
    """Standard deviation of the Gaussian exploration noise, with actions scaled to [-1, 1]."""
    twin_critics: bool = True
    """Clipped double Q-learning: bootstrap from the smaller of two critics."""
    smoothing_noise: NonNegative = 0.2
    """Target policy smoothing: the standard deviation of the noise on the target's action."""
    smoothing_clip: Positive = 0.5
    """Target policy smoothing: the noise is clipped to plus or minus this."""
    policy_every_updates: Count = 2
    """Policy delay: the policy and the targets are updated once per this many critic updates."""

    def unused(self) -> dict[str, str]:
        return super().unused() | ({} if self.smoothing_noise else {"smoothing_clip": "smoothing_noise=0"})


class DdpgSettings(Td3Settings):
    twin_critics: bool = False
    smoothing_noise: NonNegative = 0.0
    policy_every_updates: Count = 1


class Td3(Algorithm[Td3Settings]):
    settings_type = Td3Settings
    action_kinds = ("box",)

    def __init__(self, settings: Td3Settings, spaces: Spaces, device: torch.device) -> None:
        super().__init__(settings, spaces, device)
        settings.check_bounds(spaces)
        network = settings.network()
        output = DeterministicSpec(noise=settings.exploration_noise)
        spec = PolicySpec(spaces=spaces, network=network, output=output, action_limit=settings.action_limit)
        self.window = n_step_window(settings)
        self.policy = DeterministicPolicy(spec, output).to(device)
        shapes = self.policy.preprocess.shapes
        self.critics = Critics(2 if settings.twin_critics else 1, shapes, spaces.actions.size, network).to(device)
        self.target_policy, self.target_critics = Target(self.policy.network), Target(self.critics)
        self.critic_adam = Adam(self.critics.parameters(), settings.max_grad_norm)
        self.policy_adam = Adam(self.policy.parameters(), settings.max_grad_norm)

    def prepare(self, windows: Windows, moment: Moment) -> Iterator[Arrays]:
        settings = self.settings
        noise = settings.smoothing_noise * moment.normal(*windows.starts.shape, self.spaces.actions.size)
        noise = noise.clip(-settings.smoothing_clip, settings.smoothing_clip)
        yield n_step_block(windows, settings, moment) | {"noise": noise}

    def update_at(self, updates: int) -> Update:
        return self.update if (updates + 1) % self.settings.policy_every_updates == 0 else self.update_critics

    def update_critics(self, batch: Tensors) -> Tensors:
        inputs_tm1, inputs_t = both_ends(self.policy, batch)
        with torch.no_grad():
            action_t = (self.target_policy.module.forward(inputs_t).tanh() + batch["noise"]).clamp(-1, 1)
            q_t = self.target_critics.module.forward(inputs_t, action_t).amin(0)
            target = torch.addcmul(batch["reward"], batch["discount"], q_t)
        loss, results = regression(self.critics.forward(inputs_tm1, batch["action"]), target, batch["weight"])
        return results | {"grad_norm": self.critic_adam.step(loss, batch["learning_rate"])}

    def update(self, batch: Tensors) -> Tensors:
        results = self.update_critics(batch)
        inputs_tm1, _ = both_ends(self.policy, batch)
        loss = -self.critics.forward(inputs_tm1, self.policy.network.forward(inputs_tm1).tanh())[0] @ batch["weight"]
        results["policy_grad_norm"] = self.policy_adam.step(loss, batch["learning_rate"])
        self.target_policy.follow(self.settings.target_tau)
        self.target_critics.follow(self.settings.target_tau)
        return results | {"policy_loss": loss.detach()}


class Ddpg(Td3):
    settings_type = DdpgSettings
