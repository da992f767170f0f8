"""What the learner does for a user's own encoder or algorithm: checks at the start, and batch norm's statistics."""

import logging
import math
from typing import Any

import numpy as np
import torch
from torch import nn

from greenroom.common.errors import UsageError, printable
from greenroom.common.policies.build import build_policy
from greenroom.common.policies.nn.encoders import UserEncoder
from greenroom.learner.algorithms.base import Algorithm
from greenroom.learner.algorithms.optimize import Target
from greenroom.learner.windows import Windows

log = logging.getLogger(__name__)

MOST_STATISTICS_ROWS = 256
MOST_STATISTICS_INPUTS = 1 << 23  # fewer rows of large images
DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout, nn.FeatureAlphaDropout)


def check_user_modules(algorithm: Algorithm[Any]) -> None:
    """Refuse now what would fail at the first snapshot or update, and warn of what would train on the wrong thing."""
    if not type(algorithm).__module__.startswith("greenroom."):
        _check_algorithm(algorithm)
    encoder = next((x for x in algorithm.policy.modules() if isinstance(x, UserEncoder)), None)
    if encoder is not None:
        _check_encoder(encoder, algorithm.device)


class EncoderStatistics:
    """Encoders always run in eval mode, so running statistics move only here, between rounds of updates."""

    def __init__(self, algorithm: Algorithm[Any]) -> None:
        self._preprocess = algorithm.policy.preprocess
        self._device = algorithm.device
        in_targets = {x for target in algorithm.modules() if isinstance(target, Target) for x in target.modules()}
        encoders = [x for x in algorithm.modules() if isinstance(x, UserEncoder) and x not in in_targets]
        self._encoders = [x for x in encoders if x.stateful_layers and x.shapes == self._preprocess.shapes]

    def update(self, windows: Windows) -> None:
        if not self._encoders:
            return
        row_size = sum(math.prod(shape) for shape in self._preprocess.shapes.values())
        count = max(2, min(windows.index.size, MOST_STATISTICS_ROWS, MOST_STATISTICS_INPUTS // row_size))
        rows = windows.index.ravel()[np.linspace(0, windows.index.size - 1, count, dtype=int)]
        observations = {name: torch.from_numpy(x).to(self._device) for name, x in windows.observations(rows).items()}
        for encoder in self._encoders:
            encoder.update_statistics(self._preprocess.forward(observations))


def _check_algorithm(algorithm: Algorithm[Any]) -> None:
    for name, parameter in algorithm.named_parameters():
        if parameter.device != algorithm.device:
            raise UsageError(
                f"The algorithm's {name} is on {parameter.device}, and the run trains on {algorithm.device}. "
                "Call .to(device) on each network before giving it to Adam or Target, or use --device cpu."
            )
    rebuilt = build_policy(algorithm.policy.spec).state_dict()
    if differing := algorithm.policy.state_dict().keys() ^ rebuilt.keys():
        raise UsageError(
            f"The algorithm changes its policy's {min(differing)}, and actors rebuild a policy from its spec alone. "
            "Put weight_norm and other changes to the network in an encoder of your own."
        )


@torch.no_grad()
def _check_encoder(encoder: UserEncoder, device: torch.device) -> None:
    generator = torch.Generator().manual_seed(0)
    inputs = {key: torch.rand(6, *shape, generator=generator).to(device) for key, shape in encoder.shapes.items()}
    try:
        one, other = (encoder({key: x[rows] for key, x in inputs.items()}) for rows in ([0, 1, 2, 3], [0, 1, 4, 5]))
    except (RuntimeError, TypeError) as error:
        raise UsageError(
            f"The encoder fails on a batch of 4 on {device}: {printable(str(error), 300).rstrip('.')}. It must take "
            "any batch size, keep its tensors in parameters or buffers, and make new ones on its input's device."
        ) from None
    if not torch.allclose(one[:2], other[:2], rtol=1e-2, atol=1e-4, equal_nan=True):
        log.warning(
            "The encoder's output is random, or depends on the rest of its batch, so actors and the learner will "
            "disagree about the policy. Look for functional dropout, or batch norm with track_running_stats=False."
        )
    elif any(isinstance(layer, DROPOUTS) and layer.p for layer in encoder.modules()):
        log.warning("The encoder's dropout has no effect: it runs in eval mode, so that actors and the learner agree.")
