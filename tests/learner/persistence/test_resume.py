"""Checkpoints, the journal and `--resume`, in one process."""

import json
import resource
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import greenroom
from greenroom import RunError, UsageError
from greenroom.learner.algorithms.registry import ALGORITHMS
from greenroom.learner.persistence.checkpoints import FORMAT
from greenroom.learner.restore import trainer_state
from support import witness
from support.crowd import Crowd
from support.reopen import reopened
from support.rig import DISCRETE, small, train_briefly

RUN = Path("run")


def checkpoints():
    return sorted((RUN / "checkpoints").iterdir())


def files():
    return {path: path.read_bytes() for path in RUN.rglob("*") if path.is_file()}


def resume(env="CartPole-v1", **settings):
    return greenroom.train(env, actors=0, run_dir=RUN, resume=True, **settings)


def crash_after_an_earlier_checkpoint(env, algo="dqn", **settings):
    """A run whose journal and metrics reach 800 steps, and whose only checkpoint is from 400."""
    train_briefly(env, algo, run_dir=RUN, **settings | {"steps": 400})
    shutil.copy(checkpoints()[-1], "earlier")
    resume(env, steps=800, quiet=True)
    for path in [*checkpoints(), RUN / "summary.json"]:
        path.unlink()
    shutil.copy("earlier", RUN / "checkpoints/0000000001.safetensors")
    return FORMAT.unpack(Path("earlier").read_bytes())


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_five_resumes_in_a_row_change_nothing_and_the_run_can_go_on(algo):
    env = "CartPole-v1" if algo in DISCRETE else "Pendulum-v1"
    before = train_briefly(env, algo, run_dir=RUN).summary
    (RUN / "summary.json").unlink()
    info, saved = FORMAT.unpack(checkpoints()[-1].read_bytes())
    versions = [info.policy_version]
    for _ in range(5):
        with reopened(RUN) as job:
            np.testing.assert_equal(trainer_state(job.trainer) | {"policies/best": saved["policies/best"]}, saved)
            assert json.dumps(job.trainer.rng.bit_generator.state) == info.generator
            assert (job.counters, job.evaluations.record) == (info.counters, info.evaluations)
            versions.append(job.publisher.latest.version)
    after = resume(env, steps=320, quiet=True).summary
    assert versions == sorted(set(versions))
    assert after["updates"] > before["updates"]
    assert after["seconds"] > info.seconds > 0
    assert (after["status"], after["env_steps"] >= 320) == ("finished", True)


@pytest.mark.parametrize("capacity", [96, 10_000])
def test_after_a_crash_steps_survive_with_the_checkpoints_priorities_and_updates_are_redone(capacity):
    info, saved = crash_after_an_earlier_checkpoint(witness.ENV, replay_capacity=capacity)
    with reopened(RUN, steps=800) as job:
        stored, priorities = witness.in_replay(job), job.trainer.store.state()["priorities"]
        assert job.counters.env_steps >= 800
        assert (job.counters.updates, job.catch_up_updates) == (45, 50)
        assert set(stored.values()) == {1}
        assert len(stored) == (job.counters.env_steps if capacity > 800 else job.trainer.store.size)
        assert (RUN / "metrics.jsonl").stat().st_size == info.metrics_bytes
    known = len(saved["supply/priorities"]) if capacity > 800 else 0
    assert priorities[:known].tolist() == saved["supply/priorities"][:known].tolist()
    assert set(priorities[known:]) == {np.float32(1e-6), np.float32(saved["supply/recent_priority"])}
    run = resume(witness.ENV, steps=800)
    assert run.summary["updates"] == 95
    assert [line["updates"] for line in run.metrics] == sorted(line["updates"] for line in run.metrics)


def test_restored_priorities_decide_the_draws_after_the_ring_has_wrapped():
    crowd = Crowd("dqn", **small("dqn", replay_capacity=64, steps=1000, priority_alpha=1.0, envs_per_actor=1))
    member = crowd.admit("a")

    def add_columns(count):
        for _ in range(count):
            crowd.dispatch()
            crowd.deliver(*crowd.collect(member))
            crowd.counters.updates = 1000

    def favourite(replay):
        windows, _ = replay.sample(1, 100, 1.0)
        seen, counts = np.unique(windows.take("obs0", windows.starts[0]), axis=0, return_counts=True)
        return seen[counts.argmax()].tolist(), counts.max() > 90

    add_columns(11)
    replay = crowd.learner.run.trainer.store.replay
    windows, keys = replay.sample(1, 100, 1.0)
    key = keys[windows.weight > 0].max()
    replay.feedback(np.array([key]), np.array([1e5]))
    replay._recent_priority = 1.0
    crowd.learner.run.checkpointer.save()
    crowd.learner.run.checkpointer.wait()
    add_columns(2)
    crowd.folder.close()
    with reopened(crowd.folder.path) as job:
        assert favourite(job.trainer.store.replay) == (favourite(replay)[0], True)


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_a_chunk_resent_to_a_restarted_learner_counts_once_or_is_dropped_as_stale(algo):
    crowd = Crowd(algo, **small(algo))
    member = crowd.admit("a")
    crowd.dispatch()
    message = crowd.collect(member)
    crowd.deliver(*message)
    steps = crowd.counters.env_steps
    crowd.restart()
    member = crowd.admit("a", acknowledged=0)
    crowd.deliver(*message)
    assert (crowd.counters.env_steps, member.acknowledged) == (steps, 1)
    assert (crowd.learner.status().replay_size, crowd.counters.dropped_steps) == (
        (steps, 0) if algo == "dqn" else (0, steps)
    )


def test_a_finished_run_is_left_alone_and_a_missing_one_is_started(capsys):
    assert resume(**small("dqn"), algo="dqn").summary["status"] == "finished"
    before = files()
    resume()
    assert "has finished" in capsys.readouterr().out
    assert files() == before


def test_a_resume_shows_settings_that_differ_and_refuses_those_that_cannot(capsys):
    train_briefly("CartPole-v1", "dqn", run_dir=RUN)
    before = files()
    for settings, message in [
        ({"hidden": [8]}, r"hidden was \[16, 12\], now \[8\]"),
        ({"algo": "ppo"}, "algo was dqn, now ppo"),
        ({"env": "Acrobot-v1"}, 'env was "CartPole-v1", now "Acrobot-v1"'),
    ]:
        with pytest.raises(UsageError, match=message):
            resume(steps=300, **settings)
    assert files() == before
    resume(steps=300, learning_rate=0.005)
    assert "learning_rate was 0.001, now 0.005" in capsys.readouterr().out


def test_a_run_and_its_env_can_move_and_a_changed_env_file_gets_a_warning(capsys):
    for folder, more in (("old", ""), ("new", "\r\n"), ("newer", "# changed")):
        Path(folder).mkdir()
        Path(folder, "moving.py").write_bytes(f"from support.envs import Sampled{more or chr(10)}".encode())
    train_briefly("old/moving.py:Sampled", "dqn", run_dir="elsewhere")
    shutil.move("elsewhere", RUN)
    resume("new/moving.py:Sampled", steps=200)
    assert "has changed" not in capsys.readouterr().out
    resume("newer/moving.py:Sampled", steps=240)
    assert "the env's file has changed" in capsys.readouterr().out


def test_without_the_journal_replay_is_filled_again_before_training_goes_on():
    crash_after_an_earlier_checkpoint("CartPole-v1", journal=False)
    assert not (RUN / "journal").exists()
    with reopened(RUN, steps=800) as job:
        assert (job.trainer.store.size, job.counters.env_steps // 100) == (0, 4)
        assert not job.trainer.train()
    assert resume(steps=800).summary["updates"] == 95


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-9] + bytes(9), lambda data: b""])
def test_a_damaged_checkpoint_is_named_and_passed_over(damage, capsys):
    steps = train_briefly("CartPole-v1", "dqn", run_dir=RUN).summary["env_steps"]
    newest = checkpoints()[-1]
    newest.write_bytes(damage(newest.read_bytes()))
    with reopened(RUN, steps=300) as job:
        assert job.trainer.store.size == steps
    assert f"{newest} is damaged" in capsys.readouterr().out


def test_a_run_with_no_whole_checkpoint_is_refused_and_left_as_it_was():
    train_briefly("CartPole-v1", "dqn", run_dir=RUN)
    for path in checkpoints():
        path.write_bytes(b"junk")
    before = files()
    with pytest.raises(UsageError, match="no whole checkpoint"):
        resume(steps=300)
    assert files() == before


@pytest.mark.parametrize(
    ("pattern", "old", "new", "kind"),
    [
        ("checkpoints/*", b'"greenroom_checkpoint":"1"', b'"greenroom_checkpoint":"2"', "checkpoint"),
        ("journal/*", b"greenroom journal 1", b"greenroom journal 2", "journal"),
    ],
)
def test_a_newer_format_is_refused_by_name(pattern, old, new, kind):
    train_briefly("CartPole-v1", "dqn", run_dir=RUN)
    path = max(RUN.glob(pattern))
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(UsageError, match=f"{kind} format 2, and this greenroom reads 1"):
        resume(steps=300)


@contextmanager
def files_limited_to(size):
    """A write past the limit fails as on a full disk: part of it lands, then it raises."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(("limit", "failing"), [(8_000, "checkpoints"), (60_000, "journal")])
def test_a_full_disk_stops_the_run_clearly_and_costs_no_earlier_data(limit, failing, capsys):
    steps = train_briefly(witness.ENV, "dqn", run_dir=RUN, eval_every_steps=0, prioritized=False).summary["env_steps"]
    with files_limited_to(limit), pytest.raises(RunError, match=f"Cannot write run/{failing}.*--resume"):
        resume(witness.ENV, steps=50_000, quiet=True)
    with reopened(RUN, steps=50_000) as job:
        assert len(witness.in_replay(job)) == job.counters.env_steps >= steps
    assert not any(word in capsys.readouterr().out for word in ("torn", "damaged"))


def test_a_disk_that_fills_at_the_first_chunk_leaves_a_folder_that_can_be_used():
    settings = small("dqn", envs_per_actor=200, steps=2000, hidden=[2])
    with files_limited_to(30_000), pytest.raises(RunError, match="Cannot write run/journal"):
        resume(algo="dqn", quiet=True, **settings)
    assert resume(algo="dqn", **settings).summary["status"] == "finished"


def test_a_mistake_in_a_resume_is_not_kept_and_costs_no_checkpoint():
    train_briefly("CartPole-v1", "dqn", run_dir=RUN)
    before = checkpoints(), (RUN / "config.toml").read_text()
    with pytest.raises(UsageError, match="typo"):
        resume(steps=300, env_args={"typo": 1})
    assert (checkpoints(), (RUN / "config.toml").read_text()) == before
    assert resume(steps=300).summary["status"] == "finished"


def test_a_config_of_the_users_own_is_not_overwritten():
    RUN.mkdir()
    (RUN / "config.toml").write_text("mine = true")
    with pytest.raises(UsageError, match="--run-dir"):
        train_briefly("CartPole-v1", "dqn", run_dir=RUN)
    assert files() == {RUN / "config.toml": b"mine = true", RUN / ".lock": b""}
