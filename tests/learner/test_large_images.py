"""Large images get a network that fits them, and are never copied whole. Smaller ones and older runs keep theirs."""

import json
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.nn import functional

from greenroom import UsageError
from greenroom.actor.envs.describe import describe
from greenroom.common.policies.preprocessing import Pixels
from greenroom.common.policies.spec import NetworkSpec, PolicySpec, StochasticSpec
from greenroom.common.rpc.features import check_features
from greenroom.common.snapshots import Snapshot
from greenroom.inference.onnx import to_onnx
from greenroom.inference.policy import Built
from greenroom.learner.algorithms import ppo
from greenroom.learner.algorithms.registry import find_algorithm
from greenroom.learner.config.resolve import resolve
from greenroom.learner.persistence.resume import resumed_settings
from support.cases import build
from support.envs import Sampled
from support.meta_device import META
from support.rig import train_briefly


def camera(shape=(20, 22, 3), actions=None):
    return Sampled(spaces.Box(0, 255, shape, np.uint8), actions)


def parameters(algo, shape, **settings):
    plan = resolve({"env": "camera", "algo": algo, "seed": 1, "init": "fan_in"} | settings)
    env = camera(shape, spaces.Box(-1, 1, (2,)) if algo == "sac" else None)
    with META:
        algorithm = find_algorithm(algo)(plan.algorithm, describe(env), META)
    return sum(x.numel() for x in algorithm.policy.parameters())


@pytest.mark.parametrize("algo", ["ppo", "dqn", "sac", "dreamer"])
def test_a_large_image_gets_a_small_network_and_others_keep_theirs(algo):
    assert parameters(algo, (480, 640, 3)) == parameters(algo, (120, 128, 3)) < 5e6
    assert parameters(algo, (1080, 1920, 3)) < 6e6
    for shape in ((84, 84), (96, 96, 3), (210, 160, 3), (3, 256, 256)):
        assert parameters(algo, shape) == parameters(algo, shape, shrink_large_images=False)


@pytest.mark.parametrize(("shape", "stack"), [((480, 640, 3), 1), ((3, 301, 257), 2), ((20, 4000), 1)])
def test_shrinking_averages_blocks_and_drops_no_pixel(shape, stack):
    (leaf,) = describe(camera(shape)).leaves
    whole, shrunk = Pixels(leaf, stack, False), Pixels(leaf, stack, True)
    images = torch.randint(256, (2, *[stack] * (stack > 1), *shape), dtype=torch.uint8)
    sums = functional.avg_pool2d(whole(images), shrunk.block, ceil_mode=True, divisor_override=1)
    torch.testing.assert_close(shrunk(images), sums / np.prod(shrunk.block))
    assert sums.shape[1:] == shrunk.shape
    assert max(shrunk.shape[1:]) <= 128


@pytest.mark.parametrize(
    ("shape", "encoder", "is_said"),
    [((480, 640, 3), None, True), ((84, 84), None, False), ((480, 640, 3), "a:B", False)],
)
def test_the_spec_mentions_shrinking_only_where_an_image_is_shrunk(shape, encoder, is_said):
    network = NetworkSpec(shrink_large_images=True, encoder=encoder)
    spec = PolicySpec(spaces=describe(camera(shape)), network=network, output=StochasticSpec())
    assert ("shrink_large_images" in json.loads(spec.model_dump_json())["network"]) == is_said
    assert PolicySpec.parse(spec.model_dump_json()) == spec
    settings = resolve({"env": "camera", "algo": "ppo", "seed": 1, "encoder": encoder}).config
    with pytest.raises(UsageError, match="uses shrink_large_images") if is_said else nullcontext():
        check_features(settings, spec.spaces, supported=[])  # as an actor of the first release


def test_a_run_from_before_the_setting_resumes_with_whole_images():
    stored = resolve({"env": "camera", "algo": "ppo", "seed": 1}).config
    assert resumed_settings(stored, {})["shrink_large_images"]
    del stored["shrink_large_images"]
    assert not resumed_settings(stored, {})["shrink_large_images"]


@pytest.mark.slow
@pytest.mark.parametrize("shrinks", [True, False])
def test_a_policy_warm_starts_loads_and_exports_with_the_network_that_it_was_trained_with(shrinks, monkeypatch):
    monkeypatch.setattr("greenroom.common.policies.spec.LARGE_IMAGE_PIXELS", 100)
    monkeypatch.setattr("greenroom.common.policies.preprocessing.SHRUNK_SIDE", 8)
    monkeypatch.setattr("greenroom.common.policies.preprocessing.BAND_HEIGHT", 4)
    brief = {"steps": 8, "rollout_steps": 4, "epochs": 1, "eval_every_steps": 0}
    old = train_briefly(camera, "ppo", shrink_large_images=shrinks, **brief)
    new = train_briefly(camera, "ppo", init_from=str(old.dir), **brief)
    built = Built.of(Snapshot.decode((new.dir / "last.safetensors").read_bytes()))
    assert built.module.preprocess.shapes["observation"] == ((3, 7, 8) if shrinks else (3, 20, 22))
    to_onnx(built)  # which compares the model's actions with the policy's


@pytest.mark.parametrize("case", ["ppo", "recurrent ppo", "recurrent a2c"])
def test_a_rollout_taken_in_slices_trains_as_a_whole_one_does(case, monkeypatch):
    whole = build(case, frame_stack=2, steps=64).run()
    monkeypatch.setattr(ppo, "SLICE_BYTES", 1)
    sliced, sizes = build(case, frame_stack=2, steps=64), []
    gather = ppo.critic_inputs
    monkeypatch.setattr(ppo, "critic_inputs", lambda windows, rows: sizes.append(len(rows)) or gather(windows, rows))
    torch.testing.assert_close(sliced.run().state(), whole.state(), rtol=1e-3, atol=1e-5)
    assert set(sizes) == {1}
