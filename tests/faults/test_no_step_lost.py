"""Kills, freezes and broken links, after which every acknowledged step is looked for in replay."""

import random
import signal
import time
from collections import Counter
from contextlib import closing

import pytest

import greenroom
from greenroom.common.rpc.credentials import VARIABLE, given_credentials
from greenroom.launch.credentials import write_credentials
from support import witness
from support.processes import flags, free_port, status_of, wait_for_status
from support.proxy import BACK, FRONT, Proxy
from support.reopen import reopened

pytestmark = pytest.mark.slow

SEED = 1
SETTINGS = {
    "algo": "dqn",
    "seed": SEED,
    "hidden": [32],
    "gamma": 0.5,
    "updates_per_step": 0.05,
    "warmup_steps": 200,
    "epsilon_fraction": 0.001,
    "column_steps": 8,
    "eval_every_steps": 3000,
    "eval_episodes": 4,
    "env_args.pause_seconds": 0.001,
    "checkpoint_every_seconds": 0.03,  # so that many kills land in a save
}


class Cluster:
    def __init__(self, processes, host):
        self.processes, self.port, self.data_port = processes, free_port(), free_port()
        self.address, self.host = f"{BACK}:{self.port}", host
        self.learner, self.actors = self.start_learner(), [self.start_actor(), self.start_actor()]
        self.versions = [0]

    def start_learner(self, steps="1M"):
        ports = ["--bind", self.address, "--data-port", self.data_port, "--credentials", "keys/learner.json"]
        return self.processes.start(
            "learner", witness.ENV, "--run-dir", "run", "--resume", "--steps", steps, *ports, *flags(**SETTINGS)
        )

    def start_actor(self):
        return self.processes.python(witness.__file__, f"{self.host}:{self.port}")

    def wait(self, condition):
        status = wait_for_status(self.address, condition, given_credentials(None))
        assert status.policy_version >= self.versions[-1]
        self.versions.append(status.policy_version)
        return status

    def wait_for_progress(self):
        before = self.wait(lambda status: status.total_steps)
        return self.wait(lambda status: status.env_steps > before.env_steps and status.updates > before.updates)

    def audit(self):
        """Kill the learner a last time, count the steps in its resumed replay, then let the run finish."""
        self.wait(lambda status: status.env_steps > 6000 and len(status.actors) == 2)
        self.learner.process.kill()
        self.learner.process.wait()
        with reopened("run") as job:
            stored, acknowledged, steps = witness.in_replay(job), witness.acknowledged("."), job.counters.env_steps
        lost, duplicated = len(acknowledged - stored.keys()), sum(stored.values()) - len(stored)
        self.start_learner(steps + 1000).ends_with(0)
        for actor in self.actors:
            actor.ends_with(0)
        score = greenroom.evaluate(greenroom.load("run", "last"), env_args={"pause_seconds": 0}).mean_return
        assert len(acknowledged) > 5000
        assert (lost, duplicated, steps) == (0, 0, len(stored))
        assert score >= 19
        return {"acknowledged": len(acknowledged), "lost": lost, "duplicated": duplicated, "score": score}


@pytest.fixture(autouse=True)
def _credentials(tmp_path, monkeypatch):
    write_credentials(tmp_path / "keys")
    monkeypatch.setenv(VARIABLE, str(tmp_path / "keys/actor.json"))


def test_kills_and_freezes_lose_and_duplicate_nothing(processes, trial, tmp_path):
    rng, cluster, done = random.Random(SEED), Cluster(processes, BACK), Counter()
    cluster.wait_for_progress()
    kinds = ["kill learner"] * 4 + ["kill actor"] * 3 + ["freeze learner", "freeze actor", "freeze actor"]
    for kind in rng.sample(kinds * trial.size(1, 10), trial.size(10, 100)):
        if rng.random() < 0.75:  # the others land in start-up, resume or reconnection
            cluster.wait_for_progress()
        time.sleep(rng.random())
        index = rng.randrange(2)
        victim = (cluster.learner if "learner" in kind else cluster.actors[index]).process
        assert victim.poll() is None
        if kind == "kill learner" and rng.random() < 0.4 and status_of(cluster.address, given_credentials(None)):
            deadline = time.monotonic() + 1
            while not (tmp_path / "run/.partial").exists() and time.monotonic() < deadline:
                pass  # a save has begun once that file is there
        if "freeze" in kind:
            victim.send_signal(signal.SIGSTOP)
            time.sleep(rng.uniform(0.2, 6))
            victim.send_signal(signal.SIGCONT)
        else:
            victim.kill()
            victim.wait()
            if kind == "kill learner":
                done["kills in a save"] += (tmp_path / "run/.partial").exists()
                cluster.learner = cluster.start_learner()
            else:
                cluster.actors[index] = cluster.start_actor()
        done[kind] += 1
    trial.record("kills", **cluster.audit(), **done)


def test_cut_delayed_and_half_open_links_lose_and_duplicate_nothing(processes, trial):
    rng, cluster, recoveries = random.Random(SEED), Cluster(processes, FRONT), []
    with closing(Proxy(cluster.port, cluster.data_port)) as proxy:
        for mode in ["cut", "delayed", "half-open"] * trial.size(1, 5):
            cluster.wait(lambda status: len(status.actors) == 2)
            cluster.wait_for_progress()
            proxy.set(mode)
            time.sleep(rng.uniform(0.5, 12))
            proxy.set("open")
            returned = time.monotonic()
            steps = cluster.wait(bool).env_steps
            cluster.wait(
                lambda status, steps=steps: status.env_steps > steps + 200
            )  # more than was waiting to be resent
            recoveries.append(time.monotonic() - returned)
        trial.record("links", **cluster.audit(), breaks=len(recoveries), slowest_recovery_seconds=max(recoveries))
