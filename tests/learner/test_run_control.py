"""Curricula by resume, settings that change on the way, kept policies and learning-rate schedules."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import greenroom
from greenroom import UsageError
from greenroom.learner.algorithms.registry import ALGORITHMS
from greenroom.learner.config.run_settings import RunSettings
from greenroom.learner.persistence.resume import FIXED
from support.envs import Sampled
from support.rig import small, train_briefly
from support.scaled import Follow

RUN = Path("run")


def resume(env=Sampled, **settings):
    return greenroom.train(env, actors=0, run_dir=RUN, resume=True, **settings)


def files():
    return {path: path.read_bytes() for path in RUN.rglob("*") if path.is_file()}


def test_scores_from_an_earlier_stage_decide_neither_the_best_policy_nor_the_end(capsys):
    recipe = {"hidden": [16], "rollout_steps": 16, "learning_rate": 0.01, "gamma": 0.5, "entropy_weight": 0.1}
    first = resume(Follow, algo="a2c", seed=1, steps=30_000, stop_at_return=4.9, **recipe).summary
    earlier = (RUN / "best.safetensors").read_bytes()
    second = resume(Follow, env_args={"side": -1, "paid": [0.5, 0]}, stop_at_return=2.4).summary
    assert second["env_steps"] > first["env_steps"]
    assert 2.4 <= second["best_return"] <= 2.5
    assert greenroom.evaluate(RUN).info["score"] > 0.9
    assert (RUN / f"policies/best-{first['best_env_steps']}.safetensors").read_bytes() == earlier
    assert "earlier scores no longer count" in capsys.readouterr().out


def test_an_edit_of_the_envs_file_begins_a_new_stage_too():
    source = "from support.scaled import Follow\nstage = lambda: Follow(paid=({}, 10))"
    Path("staged.py").write_text(source.format(1))
    first = train_briefly(
        "staged.py:stage", "ppo", run_dir=RUN, steps=999, stop_at_return=20, eval_every_steps=32
    ).summary
    Path("staged.py").write_text(source.format(0.5))
    second = resume("staged.py:stage").summary
    assert second["env_steps"] > first["env_steps"]
    assert second["best_return"] < 30 < first["best_return"]


@pytest.mark.parametrize("actors", [0, 1])
def test_a_refused_resume_changes_nothing(actors):
    train_briefly("CartPole-v1", "dqn", run_dir=RUN)
    before = files()
    with pytest.raises(UsageError, match="typo"):
        greenroom.train("CartPole-v1", actors=actors, run_dir=RUN, resume=True, steps=300, env_args={"typo": 1})
    assert files() == before


@pytest.mark.parametrize("ratio", [0.01, 1.0])
def test_a_new_updates_per_step_holds_from_the_resume_on(ratio):
    first = train_briefly(Sampled, "dqn", run_dir=RUN, steps=400).summary
    for steps in (700, 1000):
        made = resume(steps=steps, updates_per_step=ratio).summary["updates"] - first["updates"]
        assert made == pytest.approx(0.125 * (first["env_steps"] - 400) + ratio * (steps - first["env_steps"]), abs=1)


@pytest.mark.parametrize(
    ("algo", "changes"),
    [
        ("dqn", {"gamma": 0.9, "prioritized": False, "double_q": False, "warmup_steps": 10, "seed": 5}),
        ("dqn", {"prioritized": True, "priority_alpha": 0.9, "priority_beta": 1}),
        ("ppo", {"rollout_steps": 8, "rollout_envs": 4, "gae_lambda": 0.5, "value_weight": 1}),
        ("dreamer", {"n_step": 2, "dreams_per_sequence": 2, "free_nats": 1}),
    ],
)
def test_a_resume_may_change_whatever_gives_no_meaning_to_weights_or_steps(algo, changes):
    start = {"prioritized": not changes["prioritized"]} if "prioritized" in changes else {}
    start |= {"priority_alpha": 0.3} if start.get("prioritized") else {}
    before = train_briefly(Sampled, algo, run_dir=RUN, **start).summary
    assert resume(steps=320, **changes).summary["updates"] > before["updates"]
    assert all(f"\n{key} = {str(value).lower()}" in (RUN / "config.toml").read_text() for key, value in changes.items())


def test_every_fixed_setting_exists():
    models = [RunSettings, *(algorithm.settings_type for algorithm in ALGORITHMS.values())]
    assert not FIXED - {key for model in models for key in model.model_fields}


@pytest.mark.parametrize("damage", ["first", "middle", "last", "emptied", "all"])
def test_a_gap_in_the_journal_is_named_with_its_steps(damage, capsys):
    ends = [0, train_briefly(Sampled, "dqn", run_dir=RUN).summary["env_steps"]]
    ends += [resume(steps=steps).summary["env_steps"] for steps in (300, 450)]  # each start begins a segment
    assert "lacks" not in capsys.readouterr().out
    place = {"first": 0, "last": 2}.get(damage, 1)
    segment, lost = sorted((RUN / "journal").iterdir())[place], ends[place + 1] - ends[place]
    segment.unlink()
    if damage == "emptied":
        segment.touch()
    if damage == "all":
        shutil.rmtree(RUN / "journal")
    assert resume(steps=600).summary["status"] == "finished"
    assert f"lacks the {ends[-1] if damage == 'all' else lost} steps" in capsys.readouterr().out


def test_a_journal_that_has_wrapped_has_no_gap(capsys):
    train_briefly(
        Sampled, "dqn", run_dir=RUN, steps=12_000, replay_capacity=200, updates_per_step=1e-3, envs_per_actor=16
    )
    assert not (RUN / "journal/0000000001.segment").exists()
    resume(steps=12_100)
    resume(steps=12_300, replay_capacity=20_000)
    assert "lacks" not in capsys.readouterr().out


def test_policies_are_kept_along_the_way_and_across_a_resume():
    train_briefly(Sampled, "ppo", run_dir=RUN, keep_every_steps=100, steps=250)
    resume(steps=450)
    kept = {int(path.stem): greenroom.load(path).env_steps for path in (RUN / "policies").iterdir()}
    assert sorted(kept) == [100, 200, 300, 400]
    assert all(due <= steps < due + 32 for due, steps in kept.items())


def test_a_callback_finds_the_scored_policy_on_disk_and_the_step_that_it_was_due_at():
    seen = []

    def on_metrics(line):
        if "eval_return" in line:
            seen.append((line["eval_due_steps"], line["eval_env_steps"], greenroom.load(RUN, "last").env_steps))

    train_briefly(Sampled, "dqn", run_dir=RUN, eval_every_steps=100, steps=350, on_metrics=on_metrics)
    assert [due for due, _, _ in seen] == [100, 200, 300, 350]
    assert all(due <= scored == on_disk for due, scored, on_disk in seen)


def test_an_evaluation_takes_no_more_steps_than_the_run_whatever_the_time_limit(capsys):
    env_args = {"max_episode_steps": 10**6}
    run = greenroom.train("Pendulum-v1", "ppo", actors=0, env_args=env_args, **small("ppo", steps=32))
    greenroom.train(
        "Pendulum-v1",
        actors=0,
        run_dir=run.dir,
        resume=True,
        steps=10**5,
        eval_every_steps=64,
        on_metrics=lambda line: "eval_return" not in line,
    )
    assert {line["eval_length"] for line in run.metrics if "eval_length" in line} == {2000}
    assert "eval_max_steps" in capsys.readouterr().out


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_the_learning_rate_warms_up_and_follows_a_cosine(algo):
    settings = ALGORITHMS[algo].settings_type(
        learning_rate=1, learning_rate_schedule="cosine", learning_rate_warmup=0.2, learning_rate_decay=1
    )
    rates = [settings.learning_rate_at(progress) for progress in (0.1, 0.2, 0.4, 0.6, 1)]
    np.testing.assert_allclose(rates, [0.5, 1, 0.5 + 0.5**1.5, 0.5, 0], atol=1e-6)


def test_the_learning_rate_is_logged_and_a_cosine_decays_unasked():
    settings = small("sac", learning_rate_schedule="cosine", learning_rate_warmup=0.4, eval_every_steps=100, steps=600)
    run = greenroom.train("Pendulum-v1", "sac", actors=0, eval_max_steps=1, **settings)
    rates = [line["learning_rate"] for line in run.metrics if "eval_return" in line]
    assert rates[0] < max(rates) > 20 * rates[-1]
