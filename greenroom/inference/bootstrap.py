"""How far to trust a mean."""

import numpy as np

from greenroom.common.spaces import Array

CONFIDENCE = 0.95
RESAMPLES = 2_000
VALUES_AT_ONCE = 1 << 22


def bootstrap_interval(samples: Array) -> tuple[Array, Array]:
    """The ends of a 95% percentile-bootstrap interval for the mean over the first axis of two or more samples."""
    from scipy.stats import bootstrap

    low, high = bootstrap(
        (samples,),
        np.mean,
        n_resamples=RESAMPLES,
        batch=max(1, VALUES_AT_ONCE // samples.size),
        confidence_level=CONFIDENCE,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return np.asarray(low), np.asarray(high)
