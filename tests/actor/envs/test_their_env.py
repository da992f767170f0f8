"""Whatever env a user brings either trains or is refused with the reason."""

import numpy as np
import pytest
from gymnasium import spaces

import greenroom
from greenroom import UsageError
from support.envs import Masked, Numbered, Odd, Sampled
from support.rig import CONTINUOUS, DISCRETE, FRESH, Rig, small, train_briefly

OBSERVATIONS = {
    "discrete": spaces.Discrete(5, start=-2),
    "multi-discrete": spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[0, -1], [5, 0]]),
    "multi-binary": spaces.MultiBinary([2, 3]),
    "scalar": spaces.Box(-1, 1, ()),
    "matrix": spaces.Box(-1, 1, (2, 3)),
    "float64": spaces.Box(-1, 1, (3,), np.float64),
    "integers": spaces.Box(-5, 500, (3,), np.int32),
    "truth values": spaces.Box(0, 1, (3,), bool),
    "unbounded": spaces.Box(-np.inf, np.inf, (3,)),
    "nested": spaces.Dict(
        arm=spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.Discrete(3)]),
        eyes=spaces.Dict(left=spaces.Box(0, 255, (8, 8, 3), np.uint8), open=spaces.MultiBinary(2)),
    ),
}


def acts_in(run, env):
    policy = greenroom.load(run.dir)
    observation, _ = env.reset(seed=0)
    return env.action_space.contains(policy(observation))


@pytest.mark.parametrize("algo", ["dqn", "r2d2", "sac", "ppo"])
@pytest.mark.parametrize("kind", OBSERVATIONS)
def test_every_kind_of_observation_trains(kind, algo):
    def make_env():
        return Sampled(OBSERVATIONS[kind], spaces.Box(-1, 1, (2,)) if algo == "sac" else None)

    run = train_briefly(make_env, algo, frame_stack=2 if algo == "dqn" else 1, steps=80)
    assert run.summary["updates"] > 0
    assert acts_in(run, make_env())


@pytest.mark.parametrize(
    ("algo", "actions"),
    [
        *((algo, spaces.Discrete(3, start=-1)) for algo in ("dqn", "ppo")),
        *((algo, spaces.MultiDiscrete([[2, 3]], start=[[4, -1]])) for algo in FRESH),
        *((algo, spaces.MultiBinary([2, 2])) for algo in FRESH),
        *((algo, spaces.Box(0.1, 0.7, (2, 2), np.float64)) for algo in ("sac", "ppo")),
        *((algo, spaces.Box(-3, 9, (2,), np.int32)) for algo in ("td3", "ppo")),
        ("sac", spaces.Box(-1, 1, ())),
        ("ppo", spaces.Box(10, np.inf, (1,))),
        ("ppo", spaces.Box(-np.inf, np.inf, (2,))),
    ],
    ids=str,
)
def test_the_env_gets_only_actions_that_its_space_contains(algo, actions):
    env = Sampled(action_space=actions)
    run = train_briefly(env, algo)
    assert len(np.unique(env.actions)) > 1
    assert acts_in(run, env)


@pytest.mark.parametrize("algo", CONTINUOUS)
def test_each_dimension_of_an_action_is_explored_over_its_own_range(algo):
    env = Sampled(action_space=spaces.Box(np.float32([0, 10]), np.float32([1, 50])))
    train_briefly(env, algo, **({} if algo in FRESH else {"warmup_steps": 150}))
    np.testing.assert_allclose((np.min(env.actions, 0) - [0, 10]) / [1, 40], 0, atol=0.1)
    np.testing.assert_allclose((np.max(env.actions, 0) - [0, 10]) / [1, 40], 1, atol=0.1)


@pytest.mark.parametrize("bound", [np.inf, 1e30])
@pytest.mark.parametrize("algo", ["sac", "td3"])
def test_unbounded_actions_are_refused_with_the_setting_that_mends_them(algo, bound):
    env = Sampled(action_space=spaces.Box(-bound, bound, (2,)))
    with pytest.raises(UsageError, match="action_limit"):
        train_briefly(env, algo)
    train_briefly(env, algo, action_limit=3)
    assert 2 < np.abs(env.actions).max() <= 3


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"observation_space": spaces.Dict(a=spaces.Tuple([spaces.Text(3)]))}, r"observation\['a'\]\[0\] is a Text"),
        ({"action_space": spaces.Dict(a=spaces.Text(2))}, r"action\['a'\] is a Text"),
        ({"observation_space": spaces.Discrete(10**9)}, "1,000,000,000 choices, and the limit"),
    ],
)
def test_an_unsupported_space_is_refused_by_its_path(space, message):
    with pytest.raises(UsageError, match=message):
        train_briefly(Sampled(**space), "ppo")


@pytest.mark.parametrize(
    ("algo", "env", "fitting"), [("sac", "CartPole-v1", DISCRETE), ("dqn", "Pendulum-v1", CONTINUOUS)]
)
def test_an_algorithm_that_does_not_fit_is_refused_with_those_that_do(algo, env, fitting):
    with pytest.raises(UsageError, match=", ".join(fitting)):
        train_briefly(env, algo)


@pytest.mark.parametrize("convert", [np.float64, list, lambda x: float(x[0])], ids=["float64", "list", "number"])
def test_observations_are_converted_once_at_the_boundary(convert):
    def edit(n, result):
        return convert(np.float32([0.25])), *result[1:]

    chunk = Rig(lambda: Odd(edit, edit, observation_space=spaces.Box(0, 1, (1,))), "dqn", **small("dqn")).collect()
    assert chunk["obs0"].dtype == np.float32
    assert (chunk["obs0"] == 0.25).all()


def test_an_env_that_reuses_its_array_and_edits_the_action_changes_nothing():
    class Careless(Sampled):
        def observe(self):
            self.array = getattr(self, "array", np.zeros(5, np.float32))
            self.array[:] = super().observe()
            return self.array

        def step(self, action):
            result = super().step(action)
            action[:] = 99
            return result

    careful, careless = (
        Rig(lambda kind=kind: kind(action_space=spaces.Box(-1, 1, (2,))), "sac", **small("sac")).collect()
        for kind in (Sampled, Careless)
    )
    np.testing.assert_equal(careless, careful)


def test_dict_keys_are_looked_up_by_name():
    space = spaces.Dict([("b", spaces.Box(0, 9, (1,))), ("a", spaces.Box(0, 9, (1,)))])

    def make_env():
        return Odd(
            lambda n, result: ({"a": [1], "b": [2]}, {}),
            lambda n, result: ({"b": [2], "a": [1]}, *result[1:]),
            observation_space=space,
        )

    chunk = Rig(make_env, "dqn", **small("dqn")).collect()
    assert (set(chunk["obs0"].flat), set(chunk["obs1"].flat)) == ({1}, {2})


@pytest.mark.parametrize(
    ("space", "printed", "network_input"),
    [
        (spaces.Box(0, 255, (40, 40), np.uint8), "image 40×40 uint8, one channel", (1, 40, 40)),
        (spaces.Box(0, 255, (7, 7, 3), np.uint8), "image 7×7×3 uint8, channels last", (3, 7, 7)),
        (spaces.Box(0, 255, (3, 20, 14), np.uint8), "image 3×20×14 uint8, channels first", (3, 20, 14)),
        (spaces.Box(0, 1, (8, 8, 12), np.uint8), "image 8×8×12 uint8, channels last", (12, 8, 8)),
        (spaces.Box(0, 255, (4, 9, 8, 3), np.uint8), "image 4×9×8×3 uint8, channels stacked", (12, 9, 8)),
        (spaces.Box(0, 1, (9, 8, 1)), "image 9×8×1 float32, channels last, 0 to 1", (1, 9, 8)),
    ],
)
def test_an_images_layout_is_inferred_and_it_is_scaled_exactly_once(space, printed, network_input, capsys):
    greenroom.train(Sampled(space), "dqn", **small("dqn", steps=60))
    assert printed in capsys.readouterr().out
    rig = Rig(lambda: Sampled(space), "dqn", **small("dqn"))
    batch = rig.batch()
    assert batch["obs0"].numpy().dtype == space.dtype
    pixels = rig.algorithm.policy.preprocess(batch)["observation"]
    assert pixels.shape[2:] == network_input
    assert (pixels.min().item(), pixels.max().item()) == pytest.approx((0, 1), abs=0.01)


def test_info_never_stops_a_run_and_its_numbers_become_metrics():
    info = {
        "ragged": [[1], [2, 3]],
        "none": None,
        "thing": object(),
        7: 1,
        "nan": np.nan,
        "huge": 10**999,
        "is_success": np.True_,
    }
    run = train_briefly(Odd(step=lambda n, result: (*result[:4], info if n % 2 else None)), "ppo")
    keys = {key: value for line in run.metrics for key, value in line.items() if "info/" in key}
    assert keys == {"train_info/is_success": 1, "eval_info/is_success": 1}


@pytest.mark.parametrize(("algo", "via"), [*((algo, "info") for algo in DISCRETE), ("dqn", "key"), ("ppo", "method")])
def test_a_mask_is_obeyed_in_warm_up_exploration_and_evaluation(algo, via):
    run = train_briefly(lambda: Masked(via), algo)  # the env raises at a forbidden action
    policy, observation = greenroom.load(run.dir), Masked(via).reset(seed=0)[0]
    assert [policy(observation, mask=np.arange(4) == only) for only in range(4)] == [2, 3, 4, 5]


def test_an_empty_mask_in_mid_episode_is_refused():
    def edit(n, result):
        return *result[:-1], {"action_mask": [n != 3] * 3}

    with pytest.raises(UsageError, match="mask allows no action"):
        train_briefly(Odd(edit, edit), "dqn")


def test_an_env_that_never_ends_trains_and_its_evaluation_is_capped(capsys):
    run = greenroom.train(lambda: Sampled(length=np.inf), "ppo", **small("ppo", eval_max_steps=30))
    assert {line["eval_length"] for line in run.metrics if "eval_length" in line} == {30}
    assert "2 evaluation episodes were cut off" in capsys.readouterr().out


def test_a_factory_can_ask_for_an_index_that_is_unique_in_the_run():
    indexes = []
    train_briefly(lambda env_index: indexes.append(env_index) or Numbered(), "dqn", envs_per_actor=3)
    assert sorted(indexes) == list(range(3 + 2))


def test_an_env_that_can_exist_only_once_is_also_the_one_evaluated_in():
    built = []

    def make_env():
        if built:
            raise OSError("port taken")
        built.append(Sampled())
        return built[0]

    assert train_briefly(make_env, "dqn", envs_per_actor=1).summary["final_return"] is not None


def test_termination_wins_over_truncation():
    chunk = Rig(lambda: Odd(step=lambda n, result: (*result[:2], True, True, {})), "dqn", **small("dqn")).collect()
    assert chunk["terminal"][3::2].all()


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_atari_ids_get_the_standard_preprocessing_and_raw_scores(algo):
    pytest.importorskip("ale_py")
    run = train_briefly("ALE/SpaceInvaders-v5", algo, steps=64, envs_per_actor=1, eval_episodes=1, eval_max_steps=300)
    policy = greenroom.load(run.dir)._current().info.policy
    assert (policy.spaces.leaves[0].shape, policy.spaces.leaves[0].dtype) == ((84, 84), "uint8")
    assert policy.network.frame_stack == 4
    scores = greenroom.evaluate(run.dir, episodes=1, max_steps=300)
    assert scores.mean_return % 5 == 0  # each invader is worth a multiple of five


def test_a_mask_that_reset_does_not_give_is_refused_and_not_ignored():
    with pytest.raises(UsageError, match="had none at the first reset"):
        train_briefly(Odd(step=lambda n, result: (*result[:4], {"action_mask": [1, 0, 1]})), "dqn")
