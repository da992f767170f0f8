"""The settings that algorithms share. Each algorithm's own are beside its update."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from greenroom.common.chunks import MAX_COLUMNS
from greenroom.common.errors import UsageError
from greenroom.common.policies.spec import Activation, Init, NetworkSpec, Width
from greenroom.common.spaces import Spaces

Count = Annotated[int, Field(ge=1, le=10**15)]
CountOrZero = Annotated[int, Field(ge=0, le=10**15)]
Rows = Annotated[int, Field(ge=1, le=65_536)]
Envs = Annotated[int, Field(ge=1, le=MAX_COLUMNS)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Rate = Annotated[float, Field(gt=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Hidden = Annotated[tuple[Width, ...], Field(max_length=16)]


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        ser_json_inf_nan="constants",
        defer_build=True,
        use_attribute_docstrings=True,
    )

    def unused(self) -> dict[str, str]:
        """The settings that others make pointless, each with the condition that does so."""
        return {}


class Epsilon(NamedTuple):
    least: float = 0.0
    ladder: bool = False


class AlgorithmSettings(Settings):
    hidden: Hidden = (64, 64)
    """The widths of the hidden layers, which follow the convolutions if there are images."""
    activation: Activation = "relu"
    """The hidden layers' nonlinearity."""
    layer_norm: bool = False
    """Normalise each hidden layer before its activation."""
    init: Init = "fan_in"
    """How weights start. The policy's last layer is then made 100 times smaller."""
    encoder: str | None = None
    """Your own encoder, as `package.module:Name` or `path/to/file.py:Name`."""
    frame_stack: Annotated[int, Field(ge=1, le=64)] = 1
    """How many of the latest observations the policy sees."""
    normalize_observations: bool = True
    """Standardise vector observations by their running mean and deviation, inside the policy."""
    gamma: Fraction = 0.99
    """The discount per step."""
    clip_rewards: bool = False
    """Learn from rewards clipped to [-1, 1]. Reported returns stay raw."""
    learning_rate: Positive = 3e-4
    """Adam's step size at the start."""
    learning_rate_decay: Fraction = 0.0
    """The part of the learning rate that is gone by the end of the run, linearly."""
    max_grad_norm: Positive | None = None
    """Gradients with a larger norm are scaled down to it."""
    envs_per_actor: Envs = 4
    """The envs that each actor steps with one call of the policy."""

    def network(self, **more: Any) -> NetworkSpec:
        return NetworkSpec(
            **{name: getattr(self, name) for name in NetworkSpec.model_fields if name in dict(self)}, **more
        )

    def epsilon(self, env_steps: int, total_steps: int) -> Epsilon:
        """How often actors should act uniformly at random, on top of the policy's own noise."""
        return Epsilon()


class ReplaySettings(AlgorithmSettings):
    """An algorithm whose settings derive from these trains on replayed data."""

    batch_size: Rows = 64
    """Windows per update."""
    n_step: Annotated[int, Field(ge=1, le=1000)] = 3
    """Rewards that are summed before a target bootstraps."""
    updates_per_step: Annotated[float, Field(ge=1e-6, le=1e4)] = 1.0
    """Updates per env step after the warm-up, whatever the number of actors."""
    warmup_steps: CountOrZero = 1_000
    """Steps of uniformly random actions before the first update."""
    replay_capacity: Count | None = None
    """Steps that replay holds. By default a million, or as many as fit in half of the memory."""
    prioritized: bool = True
    """Draw windows in proportion to their errors (Schaul et al., 2016), and not uniformly."""
    priority_alpha: Fraction = 0.6
    """The power of the error that a window's chance is proportional to."""
    priority_beta: Fraction = 0.4
    """How much of the sampling bias the weights undo at the start. It reaches 1 at the end."""
    column_steps: Rows | None = None
    """Steps per env in a chunk: 32 by default, 64 with images. Fewer mean newer weights, and more repeated rows."""

    def epsilon(self, env_steps: int, total_steps: int) -> Epsilon:
        return Epsilon(1.0 if env_steps < self.warmup_steps else 0.0)

    def unused(self) -> dict[str, str]:
        return {} if self.prioritized else dict.fromkeys(("priority_alpha", "priority_beta"), "prioritized=false")


class RangedSettings(ReplaySettings):
    """For an algorithm whose continuous actions are confined to a range."""

    action_limit: Positive | None = None
    """Act within plus or minus this, where the action space is wider or has no bounds."""

    def check_bounds(self, spaces: Spaces) -> None:
        if not spaces.actions.continuous and self.action_limit:
            raise UsageError("action_limit has no effect on discrete actions. Leave it out.")
        if not spaces.actions.bounded(self.action_limit).all():
            raise UsageError(
                f"This algorithm spreads its actions over their whole range, and the env's is {spaces.actions}. "
                "Give the range that matters, as in --set action_limit=1, or use --algo ppo."
            )
        if (np.equal(*spaces.actions.bounds(self.action_limit)) & np.less(*spaces.actions.bounds())).any():
            raise UsageError(
                f"action_limit={self.action_limit:g} leaves no room in the env's {spaces.actions}. Raise it."
            )


class RolloutSettings(AlgorithmSettings):
    """An algorithm whose settings derive from these trains on fresh data."""

    rollout_steps: Rows = 128
    """Steps per env in a batch of fresh data."""
    rollout_envs: Envs = 8
    """Envs in a batch of fresh data, whatever the number of actors."""
    envs_per_actor: Envs = 8
    """The envs that each actor steps with one call of the policy."""

    @property
    def lag_updates(self) -> int:
        """How many updates old the policy that collected a batch may be."""
        return 0
