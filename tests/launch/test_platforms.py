"""Other systems, imitated: Windows, network mounts, and hosts with IPv6."""

import errno
import json
import os
import shutil
import stat
import subprocess
import sys
import threading
import time
from contextlib import closing

import psutil
import pytest

import greenroom
from greenroom import UsageError
from greenroom.actor.link.base import RunOver
from greenroom.actor.link.network import NetworkLink
from greenroom.actor.messages import ActorConfig
from greenroom.common.rpc.addresses import find_learner
from greenroom.learner.persistence.run_folder import RunFolder
from support import gated
from support.envs import Sampled
from support.light_actor import LightActor
from support.processes import ROOT, Client, flags, is_alive, wait_for_status, wait_until
from support.rig import small
from support.shell import run

COMMANDS = """
import sys
from greenroom.cli.app import main
for command in sys.argv[1:]:
    sys.argv = ["greenroom", *command.split()]
    try:
        main()
    except SystemExit as exit:
        assert not exit.code, command
"""


@pytest.mark.slow
def test_the_commands_need_nothing_that_windows_lacks(processes, tmp_path, monkeypatch):
    settings = flags(**small("dqn", steps="1e9"))
    processes.start("learner", gated.ENV, "--algo=dqn", "--bind=127.0.0.1:0", "--run-dir=live", *settings)
    (tmp_path / "windows").mkdir()
    shutil.copy(ROOT / "tests/support/windows.py", tmp_path / "windows/sitecustomize.py")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "windows"), prepend=os.pathsep)
    actor = processes.start("actor", "--learner=live")
    wait_for_status("live", lambda status: status.updates)
    train = "train CartPole-v1 --algo=dqn --actors=0 --run-dir=run --set=warmup_steps=100 --set=eval_episodes=1"
    commands = ["--help", f"{train} --steps=200", f"{train} --steps=300 --resume", "evaluate run --episodes=1"]
    commands += ["export run --out=a.onnx", "status live", "pull live --out=pulled"]
    assert "fsync is not supported" in processes.python("-c", COMMANDS, *commands).ends_with(0).stdout
    assert (greenroom.load("run", "last").env_steps >= 300, greenroom.load("pulled").version > 0) == (True, True)

    actor.children()[0].kill()
    wait_for_status("live", lambda status: status.lost_actors and status.actors)
    children = actor.children()
    actor.process.terminate()
    assert actor.ends_with(143).stderr == ""
    assert not any(map(is_alive, children))


@pytest.mark.slow
def test_an_actor_exits_when_its_supervisors_pipe_closes_even_inside_a_hung_env(processes, tmp_path):
    """There is no reaper here, as if it had been killed too."""
    (tmp_path / "hung.py").write_text("import subprocess\nsubprocess.run(['sleep', '999'], start_new_session=True)")
    processes.start("learner", "hung.py:Env", "--bind=127.0.0.1:0", "--run-dir=run")
    command = [sys.executable, "-m", "greenroom.actor"]
    with psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True) as actor:
        actor.stdin.write(ActorConfig(learner="run", actor_id="a").model_dump_json().encode() + b"\n")
        actor.stdin.flush()
        simulators = wait_until(lambda: [x for x in actor.children() if is_alive(x) and x.name() == "sleep"])
        actor.stdin.close()
        wait_until(lambda: not any(map(is_alive, [actor, *simulators])))


def test_a_run_goes_on_where_folders_cannot_be_synced_or_locked_and_says_so_once(monkeypatch, capsys):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    def flock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("os.fsync", fsync)
    monkeypatch.setattr("fcntl.flock", flock)
    summary = greenroom.train("CartPole-v1", "dqn", actors=0, run_dir="run", **small("dqn")).summary
    said = capsys.readouterr().out
    assert (summary["status"], said.count("a power cut may lose"), said.count("second learner")) == ("finished", 1, 1)


def test_a_failing_disk_is_not_taken_for_one_that_cannot_sync(monkeypatch, tmp_path):
    def fsync(descriptor):
        raise OSError(errno.EIO, "Input/output error")

    with closing(RunFolder(tmp_path / "run", "")) as folder:
        monkeypatch.setattr("os.fsync", fsync)
        with pytest.raises(greenroom.RunError, match="Input/output error"):
            folder.write("config.toml", "")


def test_the_folders_lock_is_the_flock_that_a_released_learner_takes(tmp_path):
    import fcntl

    with (tmp_path / ".lock").open("a") as released:
        with closing(RunFolder(tmp_path, "")) as folder:
            folder.write("config.toml", "")
            with pytest.raises(BlockingIOError):
                fcntl.flock(released, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(released, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with pytest.raises(UsageError, match="Another learner is running"):
            RunFolder(tmp_path, "")


def test_an_actor_given_localhost_reaches_a_learner_on_ipv6_and_sleeps_while_it_is_down(processes):
    settings = flags(**small("dqn", steps="1e9"))
    learner = processes.start("learner", "made-up", "--algo=dqn", "--bind=[::1]:0", "--run-dir=run", *settings)
    address = f"localhost:{wait_until(lambda: find_learner('run')).port}"
    with Client.find(address) as client:
        light = LightActor(client, Sampled())
        wait_until(lambda: light.turn(0.05) and light.steps_acknowledged)
        light.leave()

    link = NetworkLink(ActorConfig(learner=address, actor_id="waiting"))
    link.join()
    link.admit(type(light.request)(spaces_json=light.request.spaces_json))
    learner.process.kill()
    checks, check_in = [], link.check_in
    link.check_in = lambda: checks.append(check_in())
    waiting = threading.Thread(target=pytest.raises, args=(RunOver, link.newest, 2**62), daemon=True)
    waiting.start()
    wait_until(link._subscriber._closed.is_set)
    before = len(checks)
    time.sleep(0.2)
    assert len(checks) - before < 5
    link.leave()
    waiting.join(60)
    assert not waiting.is_alive()


@pytest.mark.slow
@pytest.mark.parametrize(("bind", "host"), [("only6", "only6"), ("0.0.0.0", "both"), ("[::]", "127.0.0.1")])
def test_every_port_is_reached_by_names_with_ipv6_and_through_either_wildcard(bind, host, tmp_path):
    """In a network namespace that has only loopback, with its own hosts file. `both` has no route over IPv4."""
    if subprocess.run(["unshare", "--net", "--mount", "true"], check=False).returncode or not shutil.which("ip"):
        pytest.skip("needs root, and iproute2")
    (tmp_path / "hosts").write_text("::1 only6 both\n192.0.2.1 both\n")
    script = f"""
        ip link set lo up; mount --bind hosts /etc/hosts
        greenroom="{sys.executable} -m greenroom"
        $greenroom learner CartPole-v1 --algo=dqn --steps=200 --set=eval_episodes=1 --run-dir=run --insecure \
            --wait=100 '--bind={bind}:7001' '--metrics-bind={bind}:7002' &
        until (exec 3<>/dev/tcp/{host}/7002); do kill -0 $!; sleep 0.2; done
        $greenroom actor --learner={host}:7001
        wait $!
    """
    run("unshare", "--net", "--mount", "--pid", "--kill-child", "--mount-proc", "bash", "-ec", script, timeout=200)
    assert json.loads((tmp_path / "run/summary.json").read_text())["status"] == "finished"
