"""Following a learner in another process."""

import fcntl
import json
import os
import pty
import re
import shutil
import signal
import struct
import subprocess
import sys
import termios
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import grpc
import gymnasium
import numpy as np
import onnxruntime
import pyte
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

import greenroom
from greenroom import RunError, UsageError
from greenroom.common.rpc.addresses import Address
from greenroom.common.rpc.protocol import Published
from greenroom.common.snapshots import Snapshot
from greenroom.launch.credentials import write_credentials
from greenroom.learner.server.control import ControlServer
from greenroom.proto import control_pb2 as control
from support import gated
from support.envs import Sampled
from support.processes import ROOT, flags, free_port, wait_for_status, wait_until
from support.rig import Rig, small


def train(processes, address, *more, env="CartPole-v1", algo="dqn", folder="run", **settings):
    settings = small(algo, **{"steps": "1e9", "eval_every_steps": 200} | settings)
    return processes.start(
        "train", env, f"--algo={algo}", f"--bind={address}", f"--run-dir={folder}", *more, *flags(**settings)
    )


@pytest.fixture
def address():
    return f"127.0.0.1:{free_port()}"


@contextmanager
def announcing(hidden=(16, 12)):
    """The learner's real server, with snapshots whose action is a known function of their version."""
    rig = Rig(lambda: Sampled(action_space=gymnasium.spaces.Box(-1, 1, (1,))), "td3", **small("td3"))
    first = Snapshot.decode(rig.publisher.latest.data)
    spec = first.info.policy.model_copy(
        update={"network": first.info.policy.network.model_copy(update={"hidden": hidden})}
    )
    shapes = {name: x.shape for name, x in type(rig.acting)(spec, spec.output).state_dict().items()}

    def announce(version, best=False):
        """Two layers cancel the version's large part only if both are from the same snapshot."""
        weights = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
        weights["network.body.dense0.bias"][0], weights["network.head.dense1.bias"][0] = (
            version,
            version / 1024 - version,
        )
        weights["network.head.dense0.weight"][0, 0] = weights["network.head.dense1.weight"][0, 0] = 1
        data = Snapshot(first.info.model_copy(update={"version": version, "policy": spec}), weights).encode()
        (server.broadcast_best if best else server.broadcast)(Published("rig", version, data))
        return len(data)

    bind = Address("127.0.0.1", 0)
    with closing(ControlServer(SimpleNamespace(run_id="rig"), None, bind, None, control.Admission())) as server:
        yield f"127.0.0.1:{server.port}", announce


def acting_version(policy):
    version = np.arctanh(policy(np.zeros(5))[0]) * 1024
    assert version == pytest.approx(round(version), abs=0.05), "it acted on parts of two snapshots"
    return round(version)


def test_every_call_sees_one_whole_snapshot_and_versions_only_rise():
    with announcing() as (address, announce):
        announce(1)
        with greenroom.follow(address, min_interval=0) as policy:
            seen = []
            for version in range(2, 300):
                announce(version)
                seen += [acting_version(policy) for _ in range(5)]
            policy.wait_for(299)
            assert acting_version(policy) == policy.version == 299
    assert seen == sorted(seen)
    assert len(set(seen)) > 2


def test_it_can_hold_swaps_until_reset_and_follow_the_best():
    with announcing() as (address, announce):
        announce(9)
        with pytest.raises(RunError, match="has evaluated no policy yet"):
            greenroom.follow(address, "best", timeout=2)
        announce(3, best=True)
        with greenroom.follow(address, "best", hold=True) as policy, greenroom.follow(address) as newest:
            assert newest.age > 2
            announce(5, best=True)
            policy.wait_for(5)
            assert acting_version(policy) == policy.version == 3
            policy.reset()
            assert (acting_version(policy), acting_version(newest)) == (5, 9)
            with pytest.raises(RunError, match="Version 6 has not come: the newest is 5"):
                policy.wait_for(6, timeout=0.1)
        assert (acting_version(policy), policy.connected) == (5, False)


@pytest.mark.slow
def test_a_snapshot_of_100_mb_arrives_whole():
    with announcing(hidden=(5000, 5000)) as (address, announce):
        assert announce(7) > 100_000_000
        with greenroom.follow(address, timeout=120) as policy:
            assert acting_version(policy) == 7


def test_it_acts_while_the_learner_is_down_ignores_another_run_and_picks_up_after_a_resume(processes, address):
    learner = train(processes, address)
    with greenroom.follow(address, timeout=120) as policy, greenroom.follow("run", "best", timeout=120) as best:
        policy.wait_for(policy.version + 5)
        assert policy.connected
        learner.process.send_signal(signal.SIGSTOP)
        assert policy(np.zeros((3, 4))).shape == (3,)
        learner.process.kill()
        learner.process.wait()
        wait_until(lambda: not policy.connected)
        version = policy.version

        stranger = train(processes, address, folder="other")
        wait_for_status(address, lambda status: status.updates)
        wait_until(lambda: "another run" in str(policy._subscriber.problem))
        assert (policy.version, policy.connected, policy([0, 0, 0, 0]) in (0, 1)) == (version, False, True)
        stranger.process.terminate()
        stranger.ends_with(128 + signal.SIGTERM)

        resumed = train(processes, address, "--resume")
        policy.wait_for(10**10, timeout=120)
        wait_until(lambda: policy.connected and best.connected)
        resumed.process.terminate()
        resumed.ends_with(128 + signal.SIGTERM)
        wait_until(lambda: not policy.connected and best.version == greenroom.load("run", "best").version)


def test_followers_of_a_folder_end_with_its_saved_policies_though_they_never_met_its_learner(processes, tmp_path):
    """A run without sockets cannot be met, however long it takes."""

    def train_here(**settings):
        greenroom.train("CartPole-v1", "dqn", actors=0, quiet=True, run_dir="run", **small("dqn") | settings)

    def saved(which):
        return greenroom.load("run", which).version

    train_here(steps=10**9, eval_every_steps=100, on_metrics=lambda line: "eval_return" not in line)
    pull = processes.start("pull", "run", "--out=pulled", "--watch")
    with greenroom.follow("run") as last, greenroom.follow("run", "best") as best:
        assert (last.version, best.version, last.connected) == (saved("last"), saved("best"), False)
        wait_until((tmp_path / "pulled").exists)
        train_here(steps=last.env_steps + 300, resume=True)
        for policy, which in ((last, "last"), (best, "best")):
            with pytest.raises(RunError, match="The run has finished"):
                policy.wait_for(2**62, timeout=120)
            assert policy.version == saved(which)
        pull.ends_with(0)
        assert (tmp_path / "pulled").read_bytes() == (tmp_path / "run/last.safetensors").read_bytes()

        version = last.version
        shutil.rmtree("run")
        train_here()
        wait_until(lambda: "another run" in str(last._subscriber.problem))
        assert last.version == version


def test_it_says_why_no_policy_comes(processes, address, tmp_path):
    with pytest.raises(RunError, match=f"No policy came in 0.5 s. No learner answers at {address}"):
        greenroom.follow(address, timeout=0.5)
    write_credentials(tmp_path / "keys")
    processes.start("learner", "CartPole-v1", "--bind", address, "--credentials", "keys/learner.json")
    with pytest.raises(UsageError, match="needs credentials"):
        greenroom.follow(address, timeout=120)
    with pytest.raises(RunError, match="waiting for its first actor"):
        greenroom.follow(address, timeout=3, credentials="keys/reader.json")
    with pytest.raises(UsageError, match="should be from 0 to"):
        greenroom.follow(address, timeout="soon")


def test_health_and_reflection_answer():
    with announcing() as (address, _), grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        for service in ("", "greenroom.v1.Run"):
            answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service), 30)
            assert answer.status == answer.SERVING
        described = ProtoReflectionDescriptorDatabase(channel).FindFileContainingSymbol("greenroom.v1.Run")
        assert "WatchSnapshots" in [method.name for method in described.service[0].method]


@pytest.mark.parametrize(
    ("env", "algo", "observation"), [("CartPole-v1", "dqn", [0, 1, 0.1, 2]), ("Pendulum-v1", "sac", [1, 0, 3])]
)
def test_the_plain_client_and_the_robot_of_the_docs_follow_with_credentials(
    env, algo, observation, processes, address, tmp_path, monkeypatch, capsys
):
    write_credentials(tmp_path / "keys")
    options = ["--credentials=keys/learner.json", f"--set=env_args.name={env}"]
    learner = train(processes, address, *options, env=gated.ENV, algo=algo, steps=4000)
    stubs = tmp_path / "stubs/greenroom/proto"
    shutil.copytree(ROOT / "proto", stubs)
    (stubs.parent / "__init__.py").touch()
    (stubs.parents[1] / "torch.py").write_text("raise ImportError")
    robot = {}
    exec(re.search(r"```python\n([^`]*def drive.*?)```", (ROOT / "docs/policies.md").read_text(), re.DOTALL)[1], robot)
    robot["drive"](gymnasium.make(env), address, "keys/reader.json", episodes=1)
    assert "Version" in capsys.readouterr().out

    monkeypatch.setenv("PYTHONPATH", str(stubs.parents[1]))
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    client = processes.python(ROOT / "examples/plain_client.py", address, observation, "keys/reader.json")
    wait_until(lambda: client.stdout)
    gated.open_gate()
    version, action = client.ends_with(0).stdout.splitlines()[-1].split(" ", 1)
    learner.ends_with(0)
    last = greenroom.load("run", "last")
    assert (int(version), json.loads(action)) == (last.version, pytest.approx(last(observation), abs=1e-4))


@pytest.mark.slow
def test_pull_keeps_files_whole_and_current_to_the_end_of_the_run(processes, address, tmp_path):
    assert "No learner answers" in processes.start("pull", address, "--out=a", "--wait=0.5").ends_with(1).stderr
    pulls = [processes.start("pull", address, "--out", name, "--watch", "--every=0.05") for name in ("p", "p.onnx")]
    watching = train(processes, address, env=gated.ENV, steps=8000)
    wait_until(lambda: (tmp_path / "p").exists() and (tmp_path / "p.onnx").exists())
    processes.start("pull", address, "--out", "once").ends_with(0)
    versions = {greenroom.load("p").version}
    gated.open_gate()
    while watching.process.poll() is None:
        versions.add(greenroom.load("p").version)
    for pull in pulls:
        pull.ends_with(0)
    assert min(versions) < greenroom.load("p").version >= max(versions)
    assert (tmp_path / "p").read_bytes() == (tmp_path / "run/last.safetensors").read_bytes()
    last, model = greenroom.load("p"), onnxruntime.InferenceSession("p.onnx")
    assert int(model.get_modelmeta().custom_metadata_map["greenroom_version"]) == last.version
    assert greenroom.load("once").version <= last.version


def test_status_watch_draws_the_run_in_a_terminal_of_80_columns_until_it_ends(processes, address):
    train(processes, address, env=gated.ENV, steps=4000)
    wait_for_status(address, lambda status: status.updates)
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 80, 0, 0))
    command = [sys.executable, "-m", "greenroom", "status", address, "--watch"]
    watching = subprocess.Popen(command, stdin=theirs, stdout=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": ""})
    os.close(theirs)
    stream = pyte.ByteStream(screen := pyte.Screen(80, 24))
    with pytest.raises(OSError, match="Input/output"), os.fdopen(ours, "rb", 0) as terminal:  # noqa: PT012
        while True:
            stream.feed(terminal.read(4096))
            gated.open_gate()  # since it has drawn something
    text = "\n".join(screen.display)
    assert watching.wait(60) == 0
    assert text.count("cpu: finished") == text.count("Evaluation ") == 1
    for words in ("of 4,000 steps", "updates a step (set to 0.125)", "replay holds", "policy lag", "1 live", "█"):
        assert words in text


def test_dreamer_is_followed_through_a_kill_and_a_resume_and_its_file_remembers_as_the_follower_does(
    processes, address
):
    observations = np.random.default_rng(0).normal(size=(6, 3))
    learner = train(processes, address, env="Pendulum-v1", algo="dreamer")
    with greenroom.follow("run", timeout=120) as policy:
        policy.wait_for(policy.version + 2, timeout=120)
        acknowledged = wait_for_status("run", lambda status: status.updates).env_steps
        learner.process.kill()
        learner.process.wait()
        wait_until(lambda: not policy.connected)
        steps = f"--steps={acknowledged + 600}"
        processes.start("train", "--resume", "--run-dir=run", f"--bind={address}", steps).ends_with(0)
        saved = greenroom.load("run", "last")
        policy.wait_for(saved.version, timeout=120)
        actions = np.array([policy(x) for x in observations])
    assert json.loads(Path("run/summary.json").read_text())["env_steps"] >= acknowledged + 600
    np.testing.assert_array_equal([saved(x) for x in observations], actions)
    saved.reset()
    assert saved(observations[-1]) != actions[-1]
