"""What an operator leans on: several processes in one command, remapped ports, JSON logs and signs of life."""

import json
from itertools import accumulate

import numpy as np
import pytest

from greenroom.common.rpc.client import LONGEST_RETRY_SECONDS, retry_pauses
from support.envs import named
from support.processes import flags, free_port, wait_for_status, wait_until
from support.rig import small


def test_one_command_runs_several_actors_that_wait_for_their_learner(processes, tmp_path, monkeypatch):
    monkeypatch.setenv("GREENROOM_LOG_FORMAT", "json")
    monkeypatch.setenv("GREENROOM_HEALTH_FILE", "actors-alive")
    actors = processes.start("actor", "--learner=run", "--processes=2")
    wait_until(lambda: "Waiting for a learner" in actors.stdout and (tmp_path / "actors-alive").exists())
    monkeypatch.setenv("GREENROOM_HEALTH_FILE", "learner-alive")
    settings = flags(**small("dqn", steps="1e9", updates_per_step=4))
    learner = processes.start("learner", "CartPole-v1", "--algo=dqn", "--bind=127.0.0.1:0", "--run-dir=run", *settings)
    status = wait_for_status("run", lambda x: len(x.actors) == 2 and x.actor_time["waiting"] > 0.5 and x.busy > 0.8)
    assert not status.short_of_data
    assert [sum(x.values()) for x in (status.learner_time, status.actor_time)] == pytest.approx([1, 1])
    assert (tmp_path / "learner-alive").exists()
    actors.children()[0].kill()
    wait_for_status("run", lambda x: x.lost_actors == 1 and len(x.actors) == 2)
    learner.process.terminate()
    lines = [json.loads(line) for line in (actors.stdout + learner.ends_with(143).stdout).splitlines()]
    assert all({"time", "level", "message"} <= line.keys() for line in lines)
    assert (lines[-1]["status"], lines[-1]["updates"] > 0) == ("interrupted", True)


def test_a_failure_is_json_too(processes):
    line = json.loads(processes.start("actor", "--learner=x", "--processes=0", "--log-format=json").ends_with(2).stderr)
    assert line["level"] == "error"
    assert "--processes should be" in line["message"]


@pytest.mark.slow
def test_an_actor_that_cannot_reach_the_data_port_says_so(processes):
    processes.start("learner", named("Numbered"), "--bind=127.0.0.1:0", "--run-dir=run")
    actor = processes.start("actor", "--learner=run", "--data-port", port := free_port())
    wait_until(lambda: f"but not on its data port, {port}" in actor.stdout)


@pytest.mark.parametrize("outage_seconds", [3, 30])
def test_a_hundred_actors_that_lost_their_learner_together_come_back_spread_out(outage_seconds):
    back = [next(x for x in accumulate(retry_pauses()) if x > outage_seconds) - outage_seconds for _ in range(100)]
    assert max(back) <= LONGEST_RETRY_SECONDS
    assert np.bincount((10 * np.array(back)).astype(int)).max() < 35  # in any tenth of a second; about 12 is usual
