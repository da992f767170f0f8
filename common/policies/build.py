"""Building a policy from its spec."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from greenroom.common.policies.base import Policy
from greenroom.common.policies.deterministic import DeterministicPolicy
from greenroom.common.policies.latent import LatentPolicy
from greenroom.common.policies.q_values import QValuesPolicy
from greenroom.common.policies.spec import (
    DeterministicSpec,
    LatentSpec,
    PolicySpec,
    QValuesSpec,
    SquashedGaussianSpec,
    StochasticSpec,
)
from greenroom.common.policies.squashed_gaussian import SquashedGaussianPolicy
from greenroom.common.policies.stochastic import StochasticPolicy


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Modules built inside get weights that depend on `seed` alone, and the caller's random state is left as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def build_policy(spec: PolicySpec) -> Policy:
    match spec.output:
        case QValuesSpec():
            return QValuesPolicy(spec, spec.output)
        case DeterministicSpec():
            return DeterministicPolicy(spec, spec.output)
        case SquashedGaussianSpec():
            return SquashedGaussianPolicy(spec)
        case StochasticSpec():
            return StochasticPolicy(spec, spec.output)
        case LatentSpec():
            return LatentPolicy(spec, spec.output)
