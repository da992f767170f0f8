"""Values worked out by hand, with gamma = 0.5. A 999 stands where a wrong index would look."""

import math

import numpy as np
import pytest
import torch
from torch import tensor

from greenroom.common.distributions import Categorical, Gaussian, MultiCategorical, squashed_gaussian
from greenroom.common.policies.q_values import rescale, unrescale
from greenroom.learner.algorithms import losses
from greenroom.learner.algorithms.moments import RunningMoments
from greenroom.learner.algorithms.optimize import Adam, Target
from greenroom.learner.algorithms.replayed import both_ends
from greenroom.learner.algorithms.returns import discounted_sum, generalized_advantages, n_step_returns, vtrace
from greenroom.learner.windows import Transitions
from support.probes import OneStep, Peak
from support.rig import Rig, small


def column(*values, dtype=np.float32):
    return np.array(values, dtype)[:, None]


def transitions(rewards, discounts, valid):
    return Transitions(column(*rewards), column(*discounts), column(*valid, dtype=bool))


@pytest.mark.parametrize(
    ("rewards", "discounts", "valid", "values", "expected"),
    [
        ([1, 4, 12], [0.5, 0.5, 0.5], [1, 1, 1], [999, 999, 999, 40], 1 + 2 + 3 + 5),
        ([1, 4, 999], [0.5, 0.0, 0.5], [1, 1, 0], [999, 999, 999, 999], 1 + 2),
        ([1, 4, 999], [0.5, 0.5, 0.5], [1, 1, 0], [999, 999, 20, 999], 1 + 2 + 5),
        ([1, 999, 999], [0.5, 0.5, 0.5], [1, 0, 1], [999, 20, 999, 999], 1 + 10),
    ],
    ids=["whole", "terminated", "truncated", "next episode in the window"],
)
def test_three_step_return(rewards, discounts, valid, values, expected):
    reward, discount, steps = n_step_returns(transitions(rewards, discounts, valid), 3)
    assert reward.item() + discount.item() * values[steps.item()] == expected


def test_discounted_sum():
    assert discounted_sum(column(1, 4, 12), column(1, 1, 1, dtype=bool), 0.5).ravel().tolist() == [6, 10, 12]


def test_discounted_sum_lets_not_even_rounding_cross_an_episodes_end():
    x_t, valid_t = column(1, 4, 999, 1e30, 1e30), column(1, 1, 0, 1, 1, dtype=bool)
    assert discounted_sum(x_t, valid_t, 0.5).ravel().tolist()[:3] == [3, 4, 0]


def test_discounted_sum_equals_a_plain_loop():
    rng = np.random.default_rng(0)
    x_t, valid_t = rng.normal(size=(17, 5)), rng.random((17, 5)) < 0.7
    expected = np.zeros((18, 5))
    for t in reversed(range(17)):
        expected[t] = (x_t[t] + 0.9 * expected[t + 1]) * valid_t[t]
    np.testing.assert_allclose(discounted_sum(x_t, valid_t, 0.9), expected[:-1], atol=1e-6)


@pytest.mark.parametrize(("last_discount", "expected"), [(0.5, [1 + 0.4 * 2, 2]), (0.0, [1, 0])])
def test_generalized_advantages(last_discount, expected):
    advantages = generalized_advantages(transitions([1, 2], [0.5, last_discount], [1, 1]), column(1, 2, 4), 0.5, 0.8)
    assert advantages.ravel().tolist() == pytest.approx(expected)


def test_vtrace():
    given = map(tensor, (*transitions([1, 2], [0.5, 0.5], [1, 1]), column(1, 2, 4), column(0.5, 2)))
    targets, advantages = vtrace(*given, rho_clip=1.0, c_clip=1.0)
    assert targets.ravel().tolist() == [2, 4]
    assert advantages.ravel().tolist() == [1, 2]


def test_vtrace_passes_nothing_back_over_an_episodes_end():
    given = map(tensor, (*transitions([1, 999, 999], [0.5] * 3, [1, 0, 1]), column(1, 2, 999, 999), column(1, 1, 1)))
    targets, advantages = vtrace(*given, rho_clip=1.0, c_clip=1.0)
    assert (targets[0].item(), advantages[0].item(), advantages[1].item()) == (2, 1, 0)


@pytest.mark.parametrize(
    ("double_q", "mask", "target"), [(True, None, 1 + 2), (False, None, 1 + 5), (True, [True, False], 1 + 5)]
)
def test_double_q_target(double_q, mask, target):
    algorithm = Rig(OneStep, "dqn", hidden=[], dueling=False, double_q=double_q).algorithm
    for network, values in ((algorithm.policy.network, [1.0, 2.0]), (algorithm.target.module, [10.0, 4.0])):
        network.head.dense0.bias.data.copy_(tensor(values))
    batch = {"obs0": torch.zeros(2, 1, 1), "action": tensor([0]), "reward": tensor([1.0]), "discount": tensor([0.5])}
    batch |= {"weight": tensor([1.0]), "learning_rate": tensor(0.0)}
    batch |= {} if mask is None else {"mask": tensor([[[False, True]], [mask]])}
    assert algorithm.update(batch)["priority"].item() == target - 1


def test_categorical_projection_keeps_mass_that_lands_on_an_atom():
    support = tensor([-1.0, 0.0, 1.0])
    projected = losses.project((0.5 + 0.5 * support)[None], tensor([[0.2, 0.3, 0.5]]), support)
    assert projected[0].tolist() == pytest.approx([0, 0.35, 0.65])


def test_categorical_projection_clips_to_the_support():
    projected = losses.project(tensor([[-9.0, -9.0, 9.0]]), tensor([[0.2, 0.3, 0.5]]), tensor([-1.0, 0.0, 1.0]))
    assert projected[0].tolist() == pytest.approx([0.5, 0, 0.5])


def test_quantile_huber():
    low, high = 0.25 * (0.5 + 3.5) / 2, (0.25 * 0.5 + 0.75 * 1.5) / 2
    assert losses.quantile_huber(tensor([[0.0, 2.0]]), tensor([[1.0, 4.0]]), 1.0).item() == low + high == 1.125


@pytest.mark.parametrize(("advantage", "objective", "gradient"), [(2.0, 2.4, 0.0), (-2.0, -3.0, -2.0)])
def test_clipped_objective(advantage, objective, gradient):
    ratio = tensor([1.5], requires_grad=True)
    value = losses.clipped_objective(ratio, tensor([advantage]), tensor(0.2))
    assert value.item() == pytest.approx(objective)
    assert torch.autograd.grad(value, ratio)[0].item() == gradient


def test_soft_target():
    target = losses.soft_target(tensor([1.0]), tensor([0.5]), tensor([[4.0], [6.0]]), tensor([-2.0]), tensor(0.5))
    assert target.item() == 1 + 0.5 * (4 + 1)


def test_sacs_policy_and_temperature_each_get_the_gradient_of_their_own_loss_alone():
    rig = Rig(Peak, "sac", **small("sac", initial_temperature=0.5, target_entropy=-3.0))
    sac, batch = rig.algorithm, rig.batch() | {"learning_rate": tensor(0.0)}
    inputs, _ = both_ends(sac.policy, batch)
    action, log_prob = sac.policy.sample(sac.policy.network(inputs), batch["noise"][0])
    loss = (0.5 * log_prob - sac.critics(inputs, action).amin(0)) @ batch["weight"]
    expected = [*torch.autograd.grad(loss, list(sac.policy.parameters())), (3 - log_prob.detach()) @ batch["weight"]]
    sac.update(batch)
    means = [mean for name, mean in sac.policy_adam.named_buffers() if name.startswith("mean")]
    torch.testing.assert_close([10 * mean for mean in means], expected)  # a first mean is a tenth


def test_squashed_gaussian_log_probability():
    action, log_prob = squashed_gaussian(torch.zeros(3, 1), torch.zeros(3, 1), tensor([[1.0], [20.0], [-20.0]]))
    assert action[0].item() == pytest.approx(math.tanh(1))
    assert log_prob[0].item() == pytest.approx(-0.5 - 0.5 * math.log(2 * math.pi) - math.log(1 - math.tanh(1) ** 2))
    assert log_prob[0].item() == pytest.approx(-0.5514, abs=1e-4)
    assert log_prob.isfinite().all()


def test_value_rescaling_and_its_inverse():
    values = tensor([-1e4, -8.0, 0.0, 0.01, 3.0, 1e4])
    assert rescale(tensor(3.0)).item() == pytest.approx(2 - 1 + 0.003)
    torch.testing.assert_close(unrescale(rescale(values)), values, rtol=1e-4, atol=1e-5)


def test_distributions_agree_with_torchs():
    generator = torch.Generator().manual_seed(0)
    logits, log_std = torch.randn(7, 5, generator=generator), torch.randn(5, generator=generator)
    normal = torch.distributions.Independent(torch.distributions.Normal(logits, log_std.exp()), 1)
    pairs = [(Categorical(logits), torch.distributions.Categorical(logits=logits)), (Gaussian(logits, log_std), normal)]
    for ours, theirs in pairs:
        action = ours.sample(generator)
        torch.testing.assert_close(ours.log_prob(action), theirs.log_prob(action))
        torch.testing.assert_close(ours.entropy(), theirs.entropy())


def test_each_part_of_a_multi_categorical_is_drawn_by_its_own_probabilities():
    logits = tensor([0.25, 0.75, 0.1, 0.0, 0.9]).log().clamp_min(-1e9).expand(20_000, 5)
    drawn = MultiCategorical(logits, (2, 3)).sample(torch.Generator().manual_seed(0))
    assert drawn.float().mean(0).tolist() == pytest.approx([0.75, 1.8], abs=0.02)
    assert (drawn[:, 1] != 1).all()


@pytest.mark.parametrize("max_grad_norm", [None, 0.1])
def test_adam_equals_torchs(max_grad_norm):
    ours, theirs = (torch.nn.Parameter(torch.arange(6.0).reshape(2, 3)) for _ in range(2))
    adam, reference = Adam([ours], max_grad_norm), torch.optim.Adam([theirs], lr=0.1)
    for step in range(5):
        adam.step((ours.T @ tensor([1.0, -step])).square().sum(), tensor(0.1))
        reference.zero_grad()
        (theirs.T @ tensor([1.0, -step])).square().sum().backward()
        torch.nn.utils.clip_grad_norm_([theirs], max_grad_norm or math.inf)
        reference.step()
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("tau", [0.25, tensor(0.25)])
def test_a_target_moves_part_of_the_way(tau):
    online = torch.nn.Linear(1, 1, bias=False).requires_grad_(False)
    online.weight.fill_(4)
    target = Target(online)
    online.weight.fill_(8)
    target.follow(tau)
    assert target.module.weight.item() == 5


def test_running_moments_equal_those_of_all_the_values():
    values, moments = np.random.default_rng(0).normal(1000, 3, (50, 2)), RunningMoments((2,))
    for part in np.split(values, [1, 1, 20]):
        moments.add(part)
    np.testing.assert_allclose([moments.mean, moments.variance], [values.mean(0), values.var(0)])
