"""Envs that exit or hang, and actors that are killed or frozen."""

import signal

import psutil
import pytest

import greenroom
from support.envs import named
from support.processes import flags, free_port, status_of, wait_for_status, wait_until
from support.rig import small


def troubled(trouble, **more):
    settings = small("ppo", steps=600, env_timeout_seconds=2) | {"env_args.trouble": trouble} | more
    return [named("Troubled"), "--algo", "ppo", "--run-dir", "run", *flags(**settings)]


@pytest.mark.parametrize(("trouble", "story"), [("exit", "exited with status 7"), ("hang", "hung for more than")])
def test_the_launcher_restarts_an_actor_whose_env_exits_or_hangs(trouble, story, processes, tmp_path):
    train = processes.start("train", *troubled(trouble, **{"env_args.once": tmp_path / "once"})).ends_with(0)
    assert story in train.stdout
    assert ('envs.py", line' in train.stdout) == (trouble == "hang")


@pytest.mark.slow
def test_a_standalone_actor_restarts_its_envs_too(processes, tmp_path):
    learner = processes.start(
        "learner", *troubled("exit", **{"env_args.once": tmp_path / "once"}), "--bind", "127.0.0.1:0"
    )
    assert "Starting it again" in processes.start("actor", "--learner", "run").ends_with(0).stdout
    learner.ends_with(0)


@pytest.mark.slow
def test_an_env_that_always_exits_ends_the_run(processes):
    train = processes.start("train", *troubled("exit", **{"env_args.after": 1})).ends_with(1)
    assert "exited with status 7" in train.stderr


@pytest.mark.slow
def test_a_frozen_actor_stalls_no_one_in_ppo(processes):
    processes.start("train", "CartPole-v1", "--algo", "ppo", "--actors", 2, "--steps", "1e9", "--run-dir", "run")
    status = wait_for_status("run", lambda status: len(status.actors) == 2 and status.updates)
    frozen = psutil.Process(int(status.actors[0].name.rpartition("/")[2]))
    frozen.send_signal(signal.SIGSTOP)
    updates = wait_for_status("run", lambda status: len(status.actors) == 1).updates
    wait_for_status("run", lambda status: status.updates > updates + 200)
    frozen.send_signal(signal.SIGCONT)
    steps = wait_for_status("run", lambda status: len(status.actors) == 2).actors[0].env_steps
    wait_for_status("run", lambda status: status.actors[0].env_steps > steps + 1000)


@pytest.mark.parametrize("algo", ["dqn", pytest.param("ppo", marks=pytest.mark.slow)])
def test_an_actor_finds_its_learner_again_after_a_kill_and_sigterm_makes_a_checkpoint(algo, processes):
    command = ["learner", "CartPole-v1", "--algo", algo, "--bind", "127.0.0.1:0", "--run-dir", "run", "--resume"]
    learner = processes.start(*command, *flags(**small(algo, steps="1e9")))
    actor = processes.start("actor", "--learner", "run")
    before = wait_for_status("run", lambda status: status.updates > 50)
    learner.process.kill()
    learner.process.wait()
    learner = processes.start(*command)
    after = wait_for_status("run", lambda status: status.env_steps > before.env_steps + 500)
    assert ([actor.id for actor in after.actors], after.run_id) == ([before.actors[0].id], before.run_id)
    assert after.policy_version > before.policy_version
    learner.process.terminate()
    learner.ends_with(143)
    summary = greenroom.Run("run").summary
    learner = processes.start(*command, "--steps", summary["env_steps"] + 100).ends_with(0)
    assert f"Resumed at {summary['env_steps']:,} steps and {summary['updates']:,} updates" in learner.stdout
    actor.ends_with(0)


@pytest.mark.slow
def test_an_actor_that_is_still_building_its_env_ends_with_the_run(processes, tmp_path):
    (tmp_path / "slow.py").write_text("import pathlib, time\npathlib.Path('building').touch()\ntime.sleep(999)")
    learner = processes.start(
        "learner", "CartPole-v1", "--bind", "127.0.0.1:0", "--run-dir", "run", *flags(**small("ppo"))
    )
    late = processes.start("actor", "--learner", "run", "--env", "slow.py:Env")
    wait_until((tmp_path / "building").exists)
    for command in (processes.start("actor", "--learner", "run"), learner, late):
        command.ends_with(0)


@pytest.mark.slow
def test_a_running_actor_follows_changed_env_arguments_and_cannot_end_another_run(processes):
    address = f"127.0.0.1:{free_port()}"
    command = ["learner", named("Numbered"), "--algo", "dqn", "--bind", address, *flags(**small("dqn", steps="1e9"))]
    actor = processes.start("actor", "--learner", address)
    for lengths in ([1], [50]):
        learner = processes.start(*command, "--run-dir", "run", "--resume", f"--set=env_args.lengths={lengths}")
        wait_for_status(address, lambda status, long=lengths == [50]: status.train_return > (100_000 if long else 0))
        learner.process.terminate()
        learner.ends_with(143)
    processes.start(*command, "--run-dir", "another")
    assert "has begun another run" in actor.ends_with(2).stderr
    assert status_of(address).status == "waiting"
