import shutil

import numpy as np
import pytest
from gymnasium import spaces

import greenroom
from greenroom import UsageError
from greenroom.common.snapshots import Snapshot
from greenroom.learner.persistence.checkpoints import newest_checkpoint
from support.envs import Sampled
from support.processes import ROOT
from support.rig import small, train_briefly

FAR = spaces.Box(990, 1010, (3,))


def far(actions=None):
    return Sampled(FAR, actions)


def continuous():
    return far(spaces.Box(-1, 1, (2,)))


def state(run):
    return newest_checkpoint(run.dir).part("algorithm")


def warm_up_only(env, source, **settings):
    """A run that ends before its first update."""
    brief = {"steps": 64, "warmup_steps": 64, "column_steps": 8, "eval_every_steps": 0}
    return greenroom.train(env, actors=0, init_from=source, **brief | settings)


def test_a_run_folder_passes_on_its_policy_statistics_and_critics_and_nothing_else():
    old = train_briefly(continuous, "sac", layer_norm=True)
    new = warm_up_only(continuous, old.dir)
    before, after = state(old), state(new)
    for name in before:
        if "adam" in name:
            assert not after[name].any()
        else:
            np.testing.assert_allclose(after[name], before[name.replace("target.module", "critics")], 1e-6)
    assert (new.summary["algo"], new.summary["updates"]) == ("sac", 0)
    assert new.summary["env_steps"] == new.metrics[-1]["replay_size"] < 100


def test_a_policy_file_passes_on_statistics_that_then_go_on_growing(capsys):
    old = train_briefly(continuous, "td3")
    new = warm_up_only(continuous, old.dir / "best.safetensors", algo="ddpg")
    assert "These start afresh: critics." in capsys.readouterr().out
    statistics = newest_checkpoint(new.dir).part("statistics")
    assert statistics["moments.obs0.count"] > old.summary["env_steps"] + 50
    assert statistics["moments.obs0.variance"] == pytest.approx([20**2 / 12] * 3, rel=0.25)
    assert (greenroom.load(new.dir)([1000, 995, 1003]) == greenroom.load(old.dir)([1000, 995, 1003])).all()


def test_the_loaded_policy_does_the_warm_up_even_after_a_resume(tmp_path):
    class Watched(Sampled):
        def step(self, action):
            greedy.append(action == policy(self.seen))
            return super().step(action)

        def observe(self):
            self.seen = super().observe()
            return self.seen

    old = train_briefly(lambda: Sampled(action_space=spaces.Discrete(9)), "dqn")
    policy, greedy = greenroom.load(old.dir, "last"), []
    settings = {"final_epsilon": 0, "epsilon_ladder": False, "run_dir": "new", "resume": True, "warmup_steps": 500}
    for steps in (64, 200):
        warm_up_only(lambda: Watched(action_space=spaces.Discrete(9)), old.dir, **settings, steps=steps)
        shutil.rmtree(old.dir, ignore_errors=True)
    assert len(greedy) >= 200
    assert all(greedy)


def test_c51_keeps_the_support_that_its_weights_mean():
    old = train_briefly(far, "c51", return_range=[-3, 7], atoms=11)
    new = train_briefly(far, "c51", init_from=old.dir / "last.safetensors")
    assert Snapshot.decode((new.dir / "last.safetensors").read_bytes()).weights["support"].tolist() == [*range(-3, 8)]


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Sampled, {}, r"differs from that of .*observation is vector \(5,\) float32, not vector \(3,\)"),
        (far, {"hidden": [8]}, r"hidden is \(16, 12\), and this run's is \(8,\)"),
        (far, {"algo": "ppo"}, "family is q_values, and this run's is stochastic"),
        (far, {"init_from": "nowhere"}, "Cannot read nowhere"),
    ],
)
def test_what_does_not_fit_is_refused_and_leaves_no_run(env, settings, message, tmp_path):
    old = train_briefly(far, "dqn")
    with pytest.raises(UsageError, match=message):
        greenroom.train(env, actors=0, run_dir="new", **{"init_from": old.dir} | settings)
    assert not (tmp_path / "new").exists()


def test_code_that_a_lone_file_names_is_not_run_unasked():
    encoder = f"{ROOT}/examples/residual_encoder.py:ResidualEncoder"
    file = train_briefly(far, "dqn", encoder=encoder).dir / "best.safetensors"
    with pytest.raises(UsageError, match="encoder is code"):
        warm_up_only(far, file)
    assert greenroom.train(far, actors=0, init_from=file, encoder=encoder, **small("dqn")).summary["updates"]


def test_dreamer_passes_on_its_sizes_and_its_whole_model():
    old = train_briefly(continuous, "dreamer", actor_gradient="dynamics", bins=9)
    before, after = state(old), state(warm_up_only(continuous, old.dir))
    learned = [name for name in before if name.startswith(("policy.", "world.", "critic."))]
    assert any(name.startswith("world.prior") for name in learned)
    for name in learned:
        np.testing.assert_allclose(after[name], before[name], 1e-6)


def test_dreamers_size_is_passed_on_with_its_defaults_and_another_is_refused():
    old = warm_up_only(continuous, None, algo="dreamer", size="xs", envs_per_actor=1)
    new = warm_up_only(continuous, old.dir / "last.safetensors", envs_per_actor=1)
    assert newest_checkpoint(new.dir).info.config.items() >= {"size": "xs", "gamma": 0.997, "bins": 255}.items()
    with pytest.raises(UsageError, match="latents is 32, and this run's is 12"):
        warm_up_only(continuous, old.dir, size="tiny")
