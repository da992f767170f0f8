"""docker-compose.yml, with real containers."""

import json
import os
import urllib.request

import pytest

import greenroom
from greenroom.common.rpc.credentials import read_credentials
from support.processes import ROOT, free_port, wait_for_status, wait_until
from support.shell import run

pytestmark = [pytest.mark.deploy, pytest.mark.timeout(1800)]

GOAL = 475


@pytest.fixture
def compose(monkeypatch):
    def command(*arguments, **options):
        return run("docker", "compose", *arguments, cwd=ROOT, **options)

    monkeypatch.setenv("COMPOSE_PROJECT_NAME", "greenroom-test")
    for name in ("PORT", "DATA_PORT", "METRICS_PORT"):  # so they are all remapped
        monkeypatch.setenv(f"GREENROOM_{name}", str(free_port()))
    yield command
    print(command("logs", "--tail=30"))
    command("down", "--volumes", "--timeout=1")


def containers(compose):
    return [json.loads(line) for line in compose("ps", "--all", "--format=json").splitlines()]


def all_exit_with_0(compose):
    wait_until(lambda: all(x["State"] == "exited" for x in containers(compose)), 600)
    assert {x["ExitCode"] for x in containers(compose)} == {0}


def test_a_run_is_scaled_killed_followed_and_finished(compose, processes, monkeypatch, tmp_path):
    monkeypatch.setenv("GREENROOM_ALGO", "dqn")
    monkeypatch.setenv("GREENROOM_STEPS", "1e6")
    address, data_port = f"127.0.0.1:{os.environ['GREENROOM_PORT']}", os.environ["GREENROOM_DATA_PORT"]
    monkeypatch.setenv("GREENROOM_OPTIONS", "--set epsilon_fraction=0.005 --set eval_every_steps=2000")
    compose("up", "--build", "--detach", "--scale=actor=2")
    for name in ("reader.json", "actor.json"):
        compose("cp", f"learner:/home/greenroom/keys/{name}", tmp_path)
    reader = read_credentials(tmp_path / "reader.json")

    def at_work(count):
        return wait_for_status(address, lambda x: len(x.actors) == count and all(a.env_steps for a in x.actors), reader)

    at_work(2)
    assert {port["URL"] for x in containers(compose) for port in x["Publishers"] or []} == {"127.0.0.1"}
    assert compose("exec", "-T", "actor", "id", "-u") == "1000\n"
    with greenroom.follow(address, credentials="reader.json") as policy:
        for count in (5, 1):
            compose("up", "--detach", "--no-recreate", "--no-deps", f"--scale=actor={count}", "actor")
            at_work(count)
        wait_until(lambda: {x["Health"] for x in containers(compose) if x["Service"] != "credentials"} == {"healthy"})

        outsider = processes.start("actor", "--learner", address, "--data-port", data_port, "--credentials=actor.json")
        steps = at_work(2).env_steps
        compose("exec", "-T", "learner", "sh", "-c", "kill -9 $(cat /proc/1/task/1/children)", check=False)
        policy.wait_for(10**10, timeout=120)
        assert at_work(2).env_steps > steps
        assert "Resumed at" in compose("logs", "learner")
        metrics = f"http://127.0.0.1:{os.environ['GREENROOM_METRICS_PORT']}/metrics"
        assert (
            b"greenroom_short_of_data"
            in urllib.request.build_opener(urllib.request.ProxyHandler({})).open(metrics).read()
        )

    monkeypatch.setenv("GREENROOM_OPTIONS", f"{os.environ['GREENROOM_OPTIONS']} --stop-at-return {GOAL}")
    compose("up", "--detach", "--no-deps", "learner")  # which stops it, and resumes the run with a goal
    all_exit_with_0(compose)
    outsider.ends_with(0)
    compose("cp", "learner:/home/greenroom/runs", tmp_path)
    finished = greenroom.Run(tmp_path / "runs/CartPole-v1-dqn")
    assert finished.summary["status"] == "finished"
    assert finished.summary["final_return"] >= GOAL
    assert greenroom.evaluate(finished.dir).mean_return > 300

    compose("up", "--detach")  # a finished run ends at once
    all_exit_with_0(compose)


def test_the_users_own_env_file_trains(compose, monkeypatch):
    for name, value in {"ENV": "/code/catch.py:Catch", "STEPS": "2k", "RUN": "catch", "LOG_FORMAT": "json"}.items():
        monkeypatch.setenv(f"GREENROOM_{name}", value)
    compose("up", "--build", "--detach")
    all_exit_with_0(compose)
    assert json.loads(compose("logs", "--no-log-prefix", "learner").splitlines()[-1])["status"] == "finished"


def test_the_gpu_override_changes_only_the_learner(compose):
    merged = compose("-f", "docker-compose.yml", "-f", "deploy/compose.gpu.yml", "config", "--format=json")
    learner, actor = (json.loads(merged)["services"][name] for name in ("learner", "actor"))
    assert (learner["build"]["target"], actor["build"]["target"]) == ("cuda", "cpu")
    assert learner["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
