"""One contract for both prioritized samplers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from greenroom.learner.stores.samplers import MOST_ROOTS, CpprbSampler, SumTree, make_sampler


def sampler_of(capacity, alpha=1.0, deterministic=False):
    return make_sampler(capacity, alpha, np.random.default_rng(0), deterministic)


def test_cpprb_samples_wherever_it_is_installed_unless_the_run_must_repeat(either_sampler):
    assert type(sampler_of(4)) is {"cpprb": CpprbSampler, "sum tree": SumTree}[either_sampler]
    assert type(sampler_of(4, deterministic=True)) is SumTree


@pytest.mark.usefixtures("either_sampler")
@given(
    capacity=st.sampled_from([1, 2, 7, MOST_ROOTS, MOST_ROOTS + 1, 5 * MOST_ROOTS + 3]),
    alpha=st.sampled_from([0.0, 0.6, 1.0]),
    shares_added=st.lists(st.floats(0, 1), min_size=1, max_size=4),
    seed=st.integers(0, 99),
)
def test_each_draw_falls_in_its_stratum_of_a_plain_cumulative_sum(capacity, alpha, shares_added, seed):
    rng, sampler = np.random.default_rng(seed), sampler_of(capacity, alpha)
    plain, added = np.zeros(capacity), 0
    for share in shares_added:
        priorities = rng.lognormal(0, 2, max(1, int(share * (capacity - added % capacity)))).astype(np.float32)
        sampler.add(priorities)
        plain[(added + np.arange(len(priorities))) % capacity] = priorities
        added += len(priorities)
        changed = rng.integers(min(added, capacity), size=9)  # with repeats, in a small ring
        plain[changed] = rng.lognormal(0, 2, 9).astype(np.float32)
        sampler.update(changed, plain[changed].astype(np.float32))

    slots, weights = sampler.sample(200, 0.5)
    masses = plain[:added] ** alpha
    ends = masses.cumsum() / masses.sum() * 200
    starts = np.append(0, ends[:-1])
    assert (ends[slots] > np.arange(200) - 0.01).all()
    assert (starts[slots] < np.arange(200) + 1.01).all()
    np.testing.assert_allclose(weights / weights.max(), (masses[slots] / masses[slots].min()) ** -0.5, rtol=1e-4)


@pytest.mark.usefixtures("either_sampler")
def test_draws_within_a_stratum_are_random():
    sampler = sampler_of(4)
    sampler.add(np.array([1, 2, 3, 4], np.float32))
    drawn = [int(sampler.sample(1, 1.0)[0][0]) for _ in range(4000)]
    np.testing.assert_allclose(np.bincount(drawn) / 4000, [0.1, 0.2, 0.3, 0.4], atol=0.05)


def test_the_largest_random_number_draws_no_empty_slot():
    class Largest:
        def random(self, count):
            return np.full(count, np.nextafter(1, 0))

    tree = SumTree(3 * MOST_ROOTS, 1.0, Largest())
    tree.add(np.full(5, 0.1))
    slots, weights = tree.sample(3, 1.0)
    assert slots.tolist() == [1, 3, 4]
    assert weights.tolist() == [1, 1, 1]
