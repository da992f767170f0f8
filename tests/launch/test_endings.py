"""A run ends well when its output is closed, Ctrl-C is pressed twice, or its env keeps crashing."""

import os
import signal
import subprocess
import sys
import time

import pytest

import greenroom
from greenroom.common.system.signals import BOUNCE_SECONDS, Interrupted, stop_signals
from greenroom.learner.checkpointer import Checkpointer
from support.processes import flags, wait_for_status, wait_until
from support.rig import small

GREENROOM = f"{sys.executable} -m greenroom"
CHATTY = """
from gymnasium.envs.classic_control import CartPoleEnv
class Env(CartPoleEnv):
    def step(self, action):
        print("a step", flush=True)
        return super().step(action)
"""
CRASHING = """
import itertools, os, gymnasium, numpy
steps = itertools.count(1)
class Env(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)
    def reset(self, seed=None, options=None):
        self.left = 100
        return numpy.zeros(1, "float32"), {}
    def step(self, action):
        if next(steps) == 150:
            os._exit(11)
        self.left -= 1
        return numpy.zeros(1, "float32"), 1.0, self.left == 0, False, {}
"""


def without_a_reader(command):
    """Both outputs go to a pipe that `head` has already left. Returns the exit status."""
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as pipe:
        return subprocess.call(command, shell=True, stdout=pipe, stderr=pipe, timeout=200)


@pytest.mark.slow
@pytest.mark.parametrize("redirection", ["", "<&- >&- 2>&-"])
def test_commands_finish_when_their_output_has_no_reader_or_is_closed(redirection, tmp_path):
    (tmp_path / "chatty.py").write_text(CHATTY)
    train = f"train chatty.py:Env --algo=dqn --actors=1 --run-dir=run {' '.join(flags(**small('dqn')))}"
    for command in ("--version", "credentials keys", train.replace(", ", ",")):
        assert without_a_reader(f"{GREENROOM} {command} {redirection}") == 0, command
    assert without_a_reader(f"{GREENROOM} train {redirection}") == 2
    summary = greenroom.Run("run").summary
    assert (summary["status"], summary["env_faults"]) == ("finished", 0)


@pytest.mark.slow
def test_a_script_finishes_and_status_stops_watching_when_their_output_has_no_reader(processes):
    script = "import greenroom; greenroom.train('CartPole-v1', 'dqn', actors=0, steps=100, eval_episodes=1)"
    for redirection in ("", ">&-"):
        assert without_a_reader(f'{sys.executable} -c "{script}" {redirection}') == 0
    processes.start("learner", "CartPole-v1", "--bind=127.0.0.1:0", "--run-dir=live")
    wait_for_status("live", bool)
    for options in ("", "--watch --json"):
        assert without_a_reader(f"{GREENROOM} status live {options}") == 0


def test_the_help_can_be_piped_to_a_reader_that_has_left():
    assert without_a_reader(f"{GREENROOM} --help") == 0


def test_a_signal_that_bounces_is_one_request_and_a_later_one_interrupts(monkeypatch):
    monkeypatch.setattr("time.monotonic", lambda: now)
    with stop_signals(patient=True) as stop:
        for now in (0, 0.05):  # noqa: B007
            signal.raise_signal(signal.SIGINT)
        assert stop.number == signal.SIGINT
        now = 2 * BOUNCE_SECONDS
        with pytest.raises(Interrupted):
            signal.raise_signal(signal.SIGINT)


def test_a_second_ctrl_c_during_the_last_save_still_leaves_a_summary(monkeypatch):
    def press_again(*_):
        time.sleep(BOUNCE_SECONDS)
        signal.raise_signal(signal.SIGINT)

    def press_once(line):
        if Checkpointer.save_last is not press_again and "eval_return" not in line:
            signal.raise_signal(signal.SIGINT)
            monkeypatch.setattr(Checkpointer, "save_last", press_again)

    settings = small("dqn", steps=10**9, eval_every_steps=0)
    run = greenroom.train("CartPole-v1", "dqn", actors=0, quiet=True, on_metrics=press_once, **settings)
    assert run.summary["status"] == "interrupted"


@pytest.mark.slow
def test_two_ctrl_cs_50_ms_apart_save_the_policy_and_a_summary(processes, tmp_path):
    train = processes.start("train", "CartPole-v1", "--steps=1e9", "--actors=1", "--run-dir=run")
    wait_until((tmp_path / "run/metrics.jsonl").exists)
    for _ in range(2):
        train.process.send_signal(signal.SIGINT)
        time.sleep(0.05)
    assert (train.ends_with(130).stderr, "Interrupted after" in train.stdout) == ("", True)
    assert greenroom.Run("run").summary["status"] == "interrupted"


@pytest.mark.slow
def test_an_evaluation_longer_than_the_envs_process_ever_lives_is_finished(processes, tmp_path):
    (tmp_path / "crashing.py").write_text(CRASHING)
    settings = flags(**small("dqn", steps=100, eval_episodes=3, eval_every_steps=10**6))
    processes.start("train", "crashing.py:Env", "--algo=dqn", "--actors=1", "--run-dir=run", *settings).ends_with(0)
    assert greenroom.Run("run").summary["final_return"] == 100


def test_an_escape_character_in_a_files_name_is_never_printed(processes, tmp_path, capsys):
    (tmp_path / "a\x1b[2J.py").write_text(CHATTY)
    greenroom.train("a\x1b[2J.py:Env", "dqn", actors=0, **small("dqn"))
    printed = capsys.readouterr().out + processes.start("plot", "b\x1b[2J", "--out=a.png").ends_with(2).stderr
    assert ("\x1b" in printed, "a?[2J.py" in printed, "b?[2J" in printed) == (False, True, True)
