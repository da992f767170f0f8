"""`greenroom learner` and `greenroom actor`, each in a process of its own."""

import json
import signal

import pytest
import zmq

import greenroom
from greenroom.common.rpc.client import Client
from greenroom.common.rpc.protocol import LEASE_SECONDS, assemble
from greenroom.proto import control_pb2 as control
from support.envs import named
from support.processes import flags, free_port, wait_for_status, wait_until
from support.rig import small


def test_actors_come_and_go_before_and_after_the_learner(processes, tmp_path):
    address, data_port = f"127.0.0.1:{free_port()}", free_port()
    first = processes.start("actor", "--learner", address, "--envs", 3)
    wait_until(lambda: "Waiting for a learner" in first.stdout)
    settings = flags(**small("dqn", steps="1e9"))
    learner = processes.start(
        "learner",
        "CartPole-v1",
        "--algo",
        "dqn",
        "--bind",
        address,
        "--data-port",
        data_port,
        "--run-dir",
        "run",
        *settings,
    )
    wait_for_status(address, lambda status: status.updates)

    second = processes.start("actor", "--learner", "run")
    stranger = processes.start("actor", "--learner", address, "--env", "Acrobot-v1")
    wait_for_status(address, lambda status: len(status.actors) == 2 and status.actors[1].env_steps)
    assert "observation is vector (6,) float32, not vector (4,) float32" in stranger.ends_with(2).stderr
    status = json.loads(processes.start("status", "run", "--json").ends_with(0).stdout)
    assert [actor["envs"] for actor in status["actors"]] == [3, 2]
    assert all(status[key] > 0 for key in ("env_steps", "updates", "policy_version", "replay_size"))
    assert greenroom.load(address, "last").version >= status["policy_version"]

    first.process.terminate()
    first.ends_with(128 + signal.SIGTERM)
    second.process.kill()
    steps = wait_for_status(address, lambda status: not status.actors).env_steps
    processes.start("actor", "--learner", address)
    wait_for_status(address, lambda status: status.env_steps > steps)

    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.connect(f"tcp://127.0.0.1:{data_port}")
        socket.send_multipart([b"\xff not a header", b"nor an array"])
        socket.send(b"")
        steps = wait_for_status(address, lambda status: status.refused_chunks == 2).env_steps
    wait_for_status(address, lambda status: status.env_steps > steps)
    learner.process.terminate()
    assert "Refused a chunk" in learner.ends_with(128 + signal.SIGTERM).stdout


@pytest.mark.slow
def test_a_finished_run_ends_its_actors_and_a_slow_env_is_no_failure(processes, tmp_path):
    slow = {
        "env_args.pause_seconds": (LEASE_SECONDS + 1) / 2,
        "rollout_steps": 2,
        "rollout_envs": 1,
        "envs_per_actor": 1,
    }
    arguments = ["--bind", "127.0.0.1:0", "--run-dir", "run", *flags(steps=1, eval_every_steps=0, **slow)]
    learner = processes.start("learner", named("Numbered"), *arguments)
    processes.start("actor", "--learner", "run").ends_with(0)
    assert "silent" not in learner.ends_with(0).stdout
    assert greenroom.Run(tmp_path / "run").summary["status"] == "finished"


@pytest.mark.slow
def test_the_first_actor_tells_the_learner_that_the_env_cannot_be_built(processes):
    arguments = ["--bind", "127.0.0.1:0", "--run-dir", "run", "--set", "env_args.trouble=unbuildable"]
    learner = processes.start("learner", named("Troubled"), *arguments)
    for command in (processes.start("actor", "--learner", "run"), learner):
        assert "OSError: the simulator's licence has run out" in command.ends_with(1).stderr


@pytest.mark.slow
def test_readers_who_never_read_hold_nobody_up(processes, tmp_path):
    processes.start("train", "CartPole-v1", "--steps", "1e9", "--run-dir", "run", *flags(hidden=[512, 512], epochs=1))
    wait_for_status(tmp_path / "run", lambda status: status.updates)
    with Client.find("run") as stalled, Client.find("run") as reader:
        streams = [stalled.run.WatchSnapshots(control.WatchRequest(), metadata=reader.metadata) for _ in range(64)]
        snapshots = assemble(reader.run.WatchSnapshots(control.WatchRequest(), metadata=reader.metadata))
        versions = [next(snapshots).version for _ in range(8)]
        assert versions == sorted(set(versions))
        assert all(stream.is_active() for stream in streams)
