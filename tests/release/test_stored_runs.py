"""Promise 2: what users stored with a release opens, whole. These folders are never made again."""

import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest

import greenroom
from support.processes import ROOT
from support.reopen import reopened

RUN = Path("run")
every_run = pytest.mark.parametrize("stored", sorted(ROOT.glob("tests/fixtures/format-*")), ids=lambda path: path.name)


@every_run
def test_its_policy_acts_as_it_did(stored):
    expected, policy = json.loads((stored / "expected.json").read_text()), greenroom.load(stored, "last")
    np.testing.assert_allclose([policy(x) for x in expected["observations"]], expected["actions"], atol=1e-4)


@every_run
def test_it_resumes_with_its_steps_and_its_settings(stored):
    shutil.copytree(stored, RUN)
    expected, before = json.loads((RUN / "expected.json").read_text()), greenroom.Run(RUN).summary
    steps = 2 * before["env_steps"]
    with reopened(RUN, steps=steps) as job:
        assert (job.counters.updates, job.trainer.store.size) == (before["updates"], expected["replay_size"])
    np.testing.assert_allclose(
        list(map(greenroom.load(RUN, "last"), expected["observations"])), expected["actions"], atol=1e-4
    )
    after = greenroom.train(before["env"], actors=0, run_dir=RUN, resume=True, steps=steps).summary
    assert after["updates"] > before["updates"]
    old, new = (tomllib.loads((folder / "config.toml").read_text()) for folder in (stored, RUN))
    assert {key: new[key] for key in old} == old | {"steps": steps}
    assert (new["eval_longest_episode"], new["clip_outlier_rewards"]) == (0, False)
    assert new["scale_rewards"] == old.get("scale_rewards", False)


@every_run
def test_its_config_and_its_weights_start_a_new_run(stored):
    env = greenroom.Run(stored).summary["env"]
    assert greenroom.train(env, config=stored / "config.toml", init_from=stored, actors=0).summary["updates"] > 0
