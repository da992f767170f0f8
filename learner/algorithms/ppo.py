"""PPO (Schulman et al., 2017), and A2C (Mnih et al., 2016), which is PPO's single step on a whole rollout."""

from collections.abc import Iterator
from typing import Annotated, Self, TypeVar

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from greenroom.common.policies.preprocessing import Tensors
from greenroom.common.spaces import Array, Arrays
from greenroom.learner.algorithms.actor_critic import ActorCritic, ActorCriticSettings, critic_inputs, shares
from greenroom.learner.algorithms.base import Moment
from greenroom.learner.algorithms.diagnostics import explained_variance
from greenroom.learner.algorithms.losses import clipped_objective
from greenroom.learner.algorithms.returns import generalized_advantages
from greenroom.learner.algorithms.settings import Fraction, Positive, Rows
from greenroom.learner.windows import Windows

SLICE_BYTES = 32 << 20
SLICE_ROWS = 1 << 15  # small observations still have activations


class A2cSettings(ActorCriticSettings):
    rollout_steps: Rows = 16
    learning_rate: Positive = 1e-3
    learning_rate_decay: Fraction = 1.0

    gae_lambda: Fraction = 0.95
    """GAE's lambda: 0 gives one-step TD errors, 1 Monte Carlo returns."""
    normalize_advantages: bool = False
    """Standardise the advantages of each batch."""


class PpoSettings(A2cSettings):
    rollout_steps: Rows = 128
    normalize_advantages: bool = True

    batch_size: Annotated[int, Field(ge=1, le=1 << 24)] = 128
    """Minibatch size: steps per update, or the whole rollout if that is smaller."""
    epochs: Annotated[int, Field(ge=1, le=1000)] = 8
    """Epochs: passes over each rollout."""
    clip: Positive = 0.2
    """PPO's clip range (epsilon): the probability ratio is clipped to 1 plus or minus this."""
    clip_decay: Fraction = 0.0
    """Linear decay of the clip range: the fraction lost by the end of the run."""
    sequence_steps: Rows = 16
    """Sequence length for training a recurrent policy (truncated backpropagation through time)."""

    @model_validator(mode="after")
    def _sequences_fit(self) -> Self:
        steps = self.rollout_steps
        if self.recurrent and steps % min(self.sequence_steps, steps):
            raise ValueError(f"sequence_steps ({self.sequence_steps}) should divide rollout_steps ({steps})")
        return self

    def unused(self) -> dict[str, str]:
        return super().unused() | ({} if self.recurrent else {"sequence_steps": "recurrent=false"})


A = TypeVar("A", bound=A2cSettings)


class PolicyGradient(ActorCritic[A]):
    def batches(self, steps: int, envs: int, moment: Moment) -> Iterator[tuple[Array, Array, Arrays]]:
        """Blocks of the time and env indexes to train on, `[updates, (T,) B]`, with any schedules."""
        raise NotImplementedError

    def objective(self, log_prob: Tensor, batch: Tensors) -> Tensor:
        """What the policy maximises, per step."""
        raise NotImplementedError

    def prepare(self, windows: Windows, moment: Moment) -> Iterator[Arrays]:
        """Observations are gathered a few updates at a time, so that a rollout of images is never copied whole."""
        settings = self.settings
        v_t, states = self._values(windows)
        transitions = self.reward_scale.transitions(windows, settings)
        advantage = generalized_advantages(transitions, v_t, settings.gamma, settings.gae_lambda)
        rollout = {name: windows.take(name, windows.index) for name in ("action", "log_prob")}
        rollout |= {"advantage": advantage, "value_target": advantage + v_t[:-1]}
        scored = (v_t[:-1], rollout["value_target"], shares(transitions.valid_t[None])[0])
        explained = explained_variance(*map(torch.from_numpy, scored)).numpy()  # before this rollout is learned from
        for time, env, schedules in self.batches(len(advantage), len(windows.starts), moment):
            block = {name: x[time, env] for name, x in rollout.items()} | schedules
            block["weight"] = shares(transitions.valid_t[time, env])
            block["explained_variance"] = explained.repeat(len(time))
            block["learning_rate"] = moment.learning_rate(settings, len(time))
            if settings.normalize_advantages:
                block["advantage"] = _standardized(block["advantage"], block["weight"])
            if states is not None:
                block["state"] = states[time[:, 0], env[:, 0]]
            rows = windows.index[time, env]
            for part in _slices(windows, rows):
                yield critic_inputs(windows, rows[part]) | {name: x[part] for name, x in block.items()}

    @torch.no_grad()
    def _values(self, windows: Windows) -> tuple[Array, Array | None]:
        """The `[T + 1, B]` values and, for a recurrent policy, the state before each row."""
        values = []
        states = [] if windows.state is None else [windows.state[None]]
        for part in _slices(windows, windows.index):
            batch = critic_inputs(windows, windows.index[part]) | ({"state": states[-1][-1]} if states else {})
            on_device = {name: torch.from_numpy(x).to(self.device) for name, x in batch.items()}
            _, value, features = self.critic.forward(self.policy, on_device)
            values.append(value.cpu().numpy())
            if states:
                states.append(features.cpu().numpy())  # a GRU's features are its state
        return np.concatenate(values), np.concatenate(states) if states else None

    def update(self, batch: Tensors) -> Tensors:
        settings = self.settings
        weight = batch["weight"].flatten()
        distribution, value, _ = self.critic.forward(self.policy, batch)
        log_prob = distribution.log_prob(batch["action"])
        objective = self.objective(log_prob, batch).flatten() @ weight
        value_loss = (value - batch["value_target"]).square().flatten() @ weight
        with torch.set_grad_enabled(settings.entropy_weight > 0):
            entropy = distribution.entropy().flatten() @ weight
        loss = (settings.value_weight * value_loss - objective).sub(entropy, alpha=settings.entropy_weight)
        norm = self.adam.step(loss, batch["learning_rate"])
        kl = 0.5 * (log_prob.detach() - batch["log_prob"]).square().flatten() @ weight
        return {
            "policy_loss": -objective.detach(),
            "value_loss": value_loss.detach(),
            "entropy": entropy.detach(),
            "kl": kl,
            "explained_variance": batch["explained_variance"],
            "grad_norm": norm,
        }


class A2c(PolicyGradient[A2cSettings]):
    settings_type = A2cSettings

    def batches(self, steps: int, envs: int, moment: Moment) -> Iterator[tuple[Array, Array, Arrays]]:
        yield np.arange(steps)[None, :, None], np.arange(envs)[None, None, :], {}

    def objective(self, log_prob: Tensor, batch: Tensors) -> Tensor:
        return log_prob * batch["advantage"]


class Ppo(PolicyGradient[PpoSettings]):
    settings_type = PpoSettings

    def batches(self, steps: int, envs: int, moment: Moment) -> Iterator[tuple[Array, Array, Arrays]]:
        settings = self.settings
        length = min(settings.sequence_steps, steps) if settings.recurrent else 1
        sequences = steps // length * envs
        size = min(max(1, settings.batch_size // length), sequences)
        for _ in range(settings.epochs):  # what is left over after the last whole batch differs in each epoch
            part, env = np.divmod(moment.rng.permutation(sequences)[: sequences // size * size].reshape(-1, size), envs)
            schedules = {"clip": moment.schedule(settings.clip, settings.clip_decay, len(part))}
            if settings.recurrent:
                yield part[:, None] * length + np.arange(length)[:, None], env[:, None], schedules
            else:
                yield part, env, schedules

    def objective(self, log_prob: Tensor, batch: Tensors) -> Tensor:
        log_ratio = (log_prob - batch["log_prob"]).clamp_max(20)  # infinity times a weight of 0 would be NaN
        return clipped_objective(log_ratio.exp(), batch["advantage"], batch["clip"])


def _slices(windows: Windows, rows: Array) -> list[slice]:
    """Along the first axis of an index of rows, so that the observations of each part are of a moderate size."""
    layout = windows.layout
    entry_bytes = rows[0].size * layout.frame_stack * layout.column_bytes() // layout.rows
    step = max(1, min(SLICE_BYTES // entry_bytes, SLICE_ROWS // rows[0].size))
    return [slice(start, start + step) for start in range(0, len(rows), step)]


def _standardized(advantage: Array, weight: Array) -> Array:
    axes = tuple(range(1, advantage.ndim))
    centred = advantage - (advantage * weight).sum(axes, keepdims=True)
    return np.asarray(centred / (np.sqrt((centred**2 * weight).sum(axes, keepdims=True)) + 1e-8) * (weight > 0))
