"""Each family finds the best action of several parts, and the Q agents' heads against a slow reference."""

import itertools

import numpy as np
import pytest
import torch
from gymnasium import spaces

import greenroom
from greenroom.actor.envs.describe import describe
from greenroom.common.policies.q_heads import BranchingHead, JointHead, q_head
from support.composite import FEW_CHOICES, MANY_CHOICES, Lock, Parts, Target
from support.quick import quick

SMALL_MIXED = spaces.Dict(
    tool=spaces.Discrete(3, start=-1), arm=spaces.Tuple([spaces.Box(10, 50), spaces.MultiBinary(1)])
)
TWO_BOXES = spaces.Dict(wrist=spaces.Box(0, 1), arm=spaces.Tuple([spaces.Box(10, 50)]))
POLICY_GRADIENT = {"steps": 5000, "initial_std": 0.5}
DREAMER = {"warmup_steps": 1500, "steps": 6000, "state_size": 32, "hidden": [32, 32], "actor_rate_share": 0.05}
DREAMER |= {"entropy_weight": 0.01}
NOISY = {"exploration_noise": 0.5, "hidden": [32, 32], "learning_rate": 0.003, "steps": 3000}
BRANCHING = {"steps": 3000, "warmup_steps": 500, "final_epsilon": 0.3}


def probe(algo, space, settings, is_slow=True):
    name = {id(SMALL_MIXED): "mixed", id(TWO_BOXES): "boxes", id(FEW_CHOICES): "joint"}.get(id(space), "branching")
    name += " recurrent" * settings.get("recurrent", False)
    return pytest.param(algo, space, settings, id=f"{algo} {name}", marks=[pytest.mark.slow] * is_slow)


@pytest.mark.parametrize(
    ("algo", "space", "settings"),
    [
        probe("ppo", SMALL_MIXED, POLICY_GRADIENT, is_slow=False),
        probe("ppo", SMALL_MIXED, POLICY_GRADIENT | {"recurrent": True, "sequence_steps": 2}),
        probe("impala", SMALL_MIXED, POLICY_GRADIENT),
        probe("dreamer", SMALL_MIXED, DREAMER),
        probe("sac", TWO_BOXES, {"steps": 2000, "hidden": [32, 32], "initial_temperature": 0.02}),
        probe("td3", TWO_BOXES, NOISY),
        probe("rainbow", FEW_CHOICES, {"steps": 2000, "warmup_steps": 500}),
        probe("dqn", MANY_CHOICES, BRANCHING, is_slow=False),
        probe("c51", MANY_CHOICES, BRANCHING),
        probe("qrdqn", MANY_CHOICES, BRANCHING),
        probe("r2d2", MANY_CHOICES, BRANCHING),
    ],
)
def test_every_part_of_the_best_action_is_learned(algo, space, settings):
    """An action that is constant, or at its bounds, is 0.5 off. Dreamer's two-hot model of rewards is coarse."""
    pay, tolerance = (8, 0.35) if algo == "dreamer" else (1, 0.25)
    settings = quick(algo, eval_every_steps=0, **settings)
    run = greenroom.train(lambda: Target(space, pay), algo, actors=0, seed=1, quiet=True, device="cpu", **settings)
    policy = greenroom.load(run.dir, "last")
    for sign in (-1, 1):
        policy.reset()
        assert max(Target(space).errors(sign, policy([sign]))) < tolerance


def test_a_joint_head_finds_a_combination_whose_choices_are_bad_apart():
    run = greenroom.train(Lock, "dqn", actors=0, seed=1, quiet=True, device="cpu", **quick("dqn", warmup_steps=300))
    policy = greenroom.load(run.dir, "last")
    assert policy([1]).tolist() == [2, 1]
    assert policy.scores([1]) == pytest.approx([0.5, 0.5, 1, 0.5, 1, 0.5], abs=0.1)


@pytest.mark.parametrize(("counts", "kind"), [([2, 4, 3], JointHead), ([5, 3, 9], BranchingHead)])
def test_the_greedy_action_is_the_best_of_all_the_allowed_combinations(counts, kind):
    head, generator = q_head(describe(Parts(spaces.MultiDiscrete(counts))).actions), torch.Generator().manual_seed(0)
    assert type(head) is kind
    atoms = head.combine(*torch.randn(7, 1 + head.outputs, 6, generator=generator).split([1, head.outputs], -2))
    draws = [torch.rand(7, n, generator=generator) for n in counts]
    masks = [draw >= draw.mean(-1, keepdim=True) for draw in draws]
    combinations = list(itertools.product(*map(range, counts)))
    values = np.array([head.select(atoms, torch.tensor([x] * 7)).mean(-1).tolist() for x in combinations])
    assert len(np.unique(values)) == values.size
    allowed = np.array(
        [np.all([mask[:, x].numpy() for mask, x in zip(masks, row, strict=True)], 0) for row in combinations]
    )
    best = [list(combinations[index]) for index in np.where(allowed, values, -np.inf).argmax(0)]
    assert head.greedy(atoms.mean(-1), torch.cat(masks, -1)).tolist() == best
    scores = head.choice_values(atoms.mean(-1), torch.cat(masks, -1))
    assert torch.stack([x.argmax(-1) for x in scores.split(counts, -1)], -1).tolist() == best


def test_a_branching_value_is_the_states_plus_the_mean_advantage():
    head = BranchingHead(describe(Parts(spaces.MultiDiscrete([2, 3]))).actions)
    atoms = head.combine(torch.tensor([[10.0]]), torch.tensor([[1.0], [5], [0], [3], [9]]))
    assert head.select(atoms, torch.tensor([1, 2])).item() == 10 + ((5 - 3) + (9 - 4)) / 2
