"""A learner writes only to the folder that it locked. `on_metrics` stands for the time in which it is suspended."""

import shutil
from pathlib import Path

import pytest

import greenroom
from greenroom import RunError
from greenroom.learner.checkpointer import Checkpointer
from support.rig import small


def train(meanwhile=None, **settings):
    def on_metrics(line):
        while waiting:
            waiting.pop()()

    waiting = [meanwhile] if meanwhile else []
    settings = small("dqn", steps=600, eval_every_steps=100) | settings
    return greenroom.train("CartPole-v1", "dqn", actors=0, quiet=True, run_dir="run", on_metrics=on_metrics, **settings)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def empty(folder):
    for path in Path(folder).iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.fixture
def other_run():
    train(steps=100, seed=7)
    (Path("run") / "address").write_text("127.0.0.1:1\n")
    return Path("run").rename("other")


@pytest.mark.parametrize("with_descriptors", [True, False], ids=["linux", "elsewhere"])
@pytest.mark.parametrize("clear", [shutil.rmtree, empty])
def test_a_learner_whose_folder_another_run_has_taken_stops_and_changes_nothing(
    clear, with_descriptors, other_run, monkeypatch
):
    def take_over():
        clear("run")
        shutil.copytree(other_run, "run", dirs_exist_ok=True)
        before.update(contents("run"))

    monkeypatch.setattr(Checkpointer, "_queue", lambda self, write, *arguments: write(*arguments))  # none is under way
    if not with_descriptors:
        monkeypatch.setattr("greenroom.learner.persistence.run_folder.DESCRIPTORS", Path("/no such folder"))
    before = {}
    with pytest.raises(RunError, match="was deleted, moved or replaced"):
        train(take_over)
    assert contents("run") == before


def test_a_run_follows_its_folder_when_that_is_renamed_and_the_name_is_used_again(other_run, tmp_path):
    def rename():
        Path("run").rename("renamed")
        other_run.rename("run")
        before.update(contents("run"))

    before = {}
    run = train(rename)
    assert (run.dir, run.summary["status"], contents("run")) == (tmp_path / "renamed", "finished", before)
    assert greenroom.load(run.dir, "last").env_steps == run.summary["env_steps"]
