import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

import greenroom
from greenroom import UsageError
from support.envs import Masked, Sampled
from support.rig import train_briefly

BOX = spaces.Box(-1, 1, (2,))
SPACES = [
    spaces.Box(-1, 1, (3,)),
    spaces.Discrete(9),
    spaces.Tuple([spaces.Discrete(9)] * 3),
    spaces.Dict({"a": spaces.Box(-1, 1, ()), "b": spaces.Tuple([BOX, BOX])}),
]


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_a_batch_in_either_form_gives_each_observations_own_action(space):
    policy = greenroom.load(train_briefly(lambda: Sampled(space, BOX), "sac").dir)
    for count in (1, 2, 3):
        observations = [space.sample() for _ in range(count)]
        expected = np.stack([policy(observation) for observation in observations])
        assert expected.shape == (count, 2)
        for batch in (observations, concatenate(space, observations, create_empty_array(space, count))):
            np.testing.assert_allclose(policy(batch), expected, atol=1e-6, strict=True)


def test_each_place_in_a_batch_has_a_memory_of_its_own():
    run = train_briefly(lambda: Sampled(action_space=BOX), "ppo", recurrent=True, frame_stack=2)
    together, *apart = (greenroom.load(run.dir) for _ in range(4))
    rng = np.random.default_rng(0)
    for _ in range(8):
        observations, starting = rng.normal(size=(3, 5)), rng.random(3) < 0.3
        together.reset(starting)
        for index in np.flatnonzero(starting):
            apart[index].reset()
        expected = [policy(observation) for policy, observation in zip(apart, observations, strict=True)]
        np.testing.assert_allclose(together(observations), expected, atol=1e-6)
    with pytest.raises(UsageError, match="remembers a batch of 3, and got 2"):
        together(observations[:2])
    with pytest.raises(UsageError, match="a bool for each env"):
        together.reset([0, 2])


def test_a_batch_takes_a_mask_for_each_observation():
    policy, observations = greenroom.load(train_briefly(Masked, "dqn").dir), {"x": np.zeros((4, 2))}
    assert policy(observations, np.eye(4)).tolist() == [2, 3, 4, 5]
    with pytest.raises(UsageError, match="trained with action masks"):
        policy(observations)
    with pytest.raises(UsageError, match="a batch of 4 needs 4 masks"):
        policy(observations, np.eye(4)[:3])
    with pytest.raises(UsageError, match=r"observation\['x'\] should have shape \(2,\), but has \(4, 3\)"):
        policy({"x": np.zeros((4, 3))})
