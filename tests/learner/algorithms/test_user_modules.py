"""A user's encoder is one function to actors, updates and targets, or the user is told why not."""

import pytest
import torch
from torch import nn

from greenroom import UsageError
from greenroom.common.policies.nn.encoders import UserEncoder
from greenroom.learner.algorithms.dqn import Dqn
from greenroom.learner.algorithms.user_modules import check_user_modules
from support import encoders
from support.cases import build, twin
from support.meta_device import META
from support.rig import CPU, changed


def encoder_of(module):
    return next(x for x in module.modules() if isinstance(x, UserEncoder)).module


@pytest.mark.parametrize("name", ["Regularized", "Recurrent"])
def test_ppos_ratio_is_one_at_the_first_update_of_every_rollout(name):
    rig = build("ppo", encoder=encoders.path(name), epochs=1, batch_size=32, learning_rate=0.01)
    before = rig.state()
    for _ in range(4):
        rig.collect()
        assert rig.trainer.train()
        assert rig.trainer.take_metrics()["kl"] < 1e-10
    assert {name for name, _ in rig.algorithm.named_parameters()} <= changed(before, rig.state())


@pytest.mark.parametrize("algo", ["ppo", "dqn", "sac", "r2d2", "dreamer"])
def test_batch_norms_statistics_follow_the_data_unless_the_user_froze_them(algo):
    rig = build(algo, encoder=encoders.path("Regularized")).run()
    rig.collect()
    learner, actor = encoder_of(rig.algorithm.policy), encoder_of(rig.acting)
    assert learner.norm.running_var.max() < 1
    assert learner.frozen.running_var.tolist() == [1] * 8
    assert torch.equal(learner.norm.running_mean, actor.norm.running_mean)
    assert not learner.norm.training


def test_the_statistics_reach_those_of_the_data():
    rig = build("a2c", encoder=encoders.path("Regularized"), steps=1600, learning_rate=1e-9).run()
    encoder, observations = encoder_of(rig.algorithm.policy), torch.tensor(rig.collect()["obs0"]).flatten(0, 1)
    inputs = rig.algorithm.policy.preprocess({"obs0": observations})["observation"]
    assert encoder.norm(encoder.linear(inputs)).std().item() == pytest.approx(1, abs=0.25)


def test_after_a_hard_update_the_target_gives_the_online_networks_values():
    rig = build("dqn", encoder=encoders.path("Regularized"), target_every_updates=1000).run()
    inputs = {"observation": torch.randn(5, *rig.algorithm.policy.preprocess.shapes["observation"])}
    target = rig.algorithm.target
    assert encoder_of(target).norm.running_var.tolist() == [1] * 8
    target.follow(1.0)
    torch.testing.assert_close(target.module(inputs), rig.algorithm.policy.network(inputs))


def test_an_rnn_stays_in_the_training_mode_that_cudnn_needs():
    assert encoder_of(build("dqn", encoder=encoders.path("Recurrent")).algorithm).lstm.training


@pytest.mark.parametrize(
    ("name", "warning"),
    [("Plain", ""), ("Regularized", "dropout has no effect"), ("AlwaysDrops", "random"), ("UsesItsBatch", "its batch")],
)
def test_the_user_hears_of_what_eval_mode_turns_off_or_cannot(name, warning, caplog):
    build("dqn", encoder=encoders.path(name))
    assert len(caplog.records) == bool(warning)
    assert warning in caplog.text


def test_an_encoder_that_would_fail_at_the_first_update_is_refused_at_the_start():
    with pytest.raises(UsageError, match="fails on a batch of 4 on cpu"):
        build("dqn", encoder=encoders.path("TakesOnlyPairs"))


def test_an_algorithm_is_refused_if_actors_cannot_rebuild_its_policy_or_a_network_is_on_another_device():
    rig = build("dqn")
    rig.algorithm = type("Mine", (Dqn,), {"__module__": "mine"})(rig.plan.algorithm, rig.spaces, CPU)
    check_user_modules(rig.algorithm)
    elsewhere = twin(rig, META)
    elsewhere.forgotten = nn.Linear(1, 1)
    with pytest.raises(UsageError, match=r"forgotten\.weight is on cpu.*\.to\(device\)"):
        check_user_modules(elsewhere)
    nn.utils.parametrizations.weight_norm(rig.algorithm.policy.network.body.dense0)
    with pytest.raises(UsageError, match=r"policy's network\.body\.dense0.*weight_norm"):
        check_user_modules(rig.algorithm)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["Regularized", "Recurrent"])
def test_every_parameter_of_such_an_encoder_trains_on_a_gpu(name):
    rig = build("dqn", torch.device("cuda", 0), encoder=encoders.path(name))
    before = rig.state()
    assert {f"policy.{name}" for name, _ in rig.algorithm.policy.named_parameters()} <= changed(
        before, rig.run().state()
    )
