"""The batch of the algorithms that learn from single replayed transitions."""

import numpy as np

from greenroom.common.chunks import Window
from greenroom.common.policies.base import Policy
from greenroom.common.policies.preprocessing import Tensors
from greenroom.common.spaces import Arrays
from greenroom.learner.algorithms.base import Moment
from greenroom.learner.algorithms.returns import n_step_returns
from greenroom.learner.algorithms.settings import ReplaySettings
from greenroom.learner.windows import Windows


def n_step_window(settings: ReplaySettings) -> Window:
    return Window(length=settings.n_step + 1)


def n_step_block(windows: Windows, settings: ReplaySettings, moment: Moment) -> Arrays:
    """Per update: `[2, B, ...]` observations (where the action was taken, and where the target bootstraps), `[B]`
    `action`, `reward`, `discount` and `weight`, and the `learning_rate`."""
    transitions = windows.transitions(settings.gamma, settings.clip_rewards)
    reward, discount, steps = n_step_returns(transitions, settings.n_step)
    action = windows.take("action", windows.starts)
    return windows.observations(np.stack([windows.starts, windows.starts + steps[0]], 1)) | {
        "action": action if action.dtype == np.float32 else action.astype(np.int64),
        "reward": reward[0],
        "discount": discount[0],
        "weight": windows.weight,
        "learning_rate": moment.learning_rate(settings, len(action)),
    }


def both_ends(policy: Policy, batch: Tensors) -> tuple[Tensors, Tensors]:
    """The networks' inputs before and after the transitions."""
    inputs = policy.preprocess.forward(batch)
    return {key: x[0] for key, x in inputs.items()}, {key: x[1] for key, x in inputs.items()}
