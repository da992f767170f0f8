"""TensorBoard, callbacks, plots, videos, `check` and `settings`."""

import json
import shutil

import gymnasium as gym
import imageio.v2 as imageio
import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import greenroom
from greenroom import UsageError
from greenroom.cli.check import check_env
from greenroom.cli.inspect import settings
from greenroom.display.plots import find_runs, grouped, label, mean_with_band, plot, read_curve
from greenroom.inference.bootstrap import bootstrap_interval
from greenroom.learner.algorithms.diagnostics import explained_variance
from greenroom.learner.algorithms.registry import ALGORITHMS
from greenroom.learner.monitoring.curves import Curve
from support.envs import Sampled, named
from support.processes import ROOT
from support.rig import CONTINUOUS, FRESH, small, train_briefly

CATCH = f"{ROOT}/examples/catch.py:Catch"


def scalars(run):
    events = EventAccumulator(str(run.dir), {"tensors": 0}).Reload()
    return {
        tag: [(x.step, x.tensor_proto.float_val[0]) for x in events.Tensors(tag)] for tag in events.Tags()["tensors"]
    }


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_tensorboard_reads_each_algorithms_diagnostics(algo):
    more = {"target_every_updates": 2} if "target_every_updates" in ALGORITHMS[algo].settings_type.model_fields else {}
    run = train_briefly("Pendulum-v1" if algo in CONTINUOUS else CATCH, algo, **more)
    found, line = scalars(run), next(line for line in run.metrics if "grad_norm" in line)
    wanted = ["entropy", "kl", "explained_variance"] if algo in FRESH else ["q_min", "q", "q_max"]
    for name in ["grad_norm", *wanted, *["entropy"] * (algo == "sac")]:
        assert found[f"algorithm/{name}"][0] == (line["env_steps"], pytest.approx(line[name]))
    assert algo in FRESH or line["q_min"] < line["q"] < line["q_max"]
    assert algo in CONTINUOUS or {"train/info/is_success", "eval/info/is_success"} <= found.keys()


def test_tensorboard_forgets_what_a_resume_rolls_back():
    settings = {"run_dir": "run", "resume": True, "eval_every_steps": 64}
    run = train_briefly(CATCH, "ppo", steps=640, **settings)
    for path in sorted((run.dir / "checkpoints").iterdir())[1:]:
        path.unlink()
    train_briefly(CATCH, "ppo", steps=800, **settings)
    assert [step for step, _ in scalars(run)["run/updates"]] == [line["env_steps"] for line in run.metrics]


def test_explained_variance_on_paper():
    target, weight = torch.tensor([0.0, 2.0, 99.0]), torch.tensor([0.5, 0.5, 0.0])
    values = ([0.0, 2.0, 7.0], [5.0, 5.0, 7.0], [0.5, 1.5, 7.0])
    assert [explained_variance(torch.tensor(x), target, weight) for x in values] == pytest.approx([1, 0, 0.75])


def test_a_callback_gets_every_line_and_what_a_tracker_returns_does_not_stop_the_run():
    lines = []
    run = train_briefly(Sampled, "dqn", eval_every_steps=50, on_metrics=lambda line: lines.append(line) or 0)
    assert lines == run.metrics
    assert run.summary["status"] == "finished"


@pytest.mark.parametrize("actors", [0, 1])
def test_a_callback_stops_the_run_by_returning_false(actors):
    settings = small("dqn", steps=10**9, eval_every_steps=100)
    run = greenroom.train("CartPole-v1", "dqn", actors=actors, on_metrics=lambda x: "eval_return" not in x, **settings)
    assert run.summary["status"] == "interrupted"
    assert greenroom.load(run.dir, "last").env_steps >= 100


def test_a_callback_that_raises_loses_nothing(tmp_path):
    with pytest.raises(KeyError, match="no such key"):
        train_briefly(
            Sampled, "dqn", steps=10**9, eval_every_steps=99, run_dir="r", on_metrics=lambda x: x["no such key"]
        )
    steps = greenroom.Run(tmp_path / "r").summary["env_steps"]
    assert train_briefly(Sampled, "dqn", steps=steps + 50, run_dir="r", resume=True).summary["env_steps"] > steps > 0


def test_a_curve_keeps_its_means_in_bounded_memory():
    curve = Curve()
    for step in range(100_000):
        curve.add(step, 2.0 * (step >= 65_536), 2)
    assert 32 <= len(curve.points()) <= 64
    assert all(point.mean_return == (point.env_steps >= 65_536) for point in curve.points())


def write_run(folder, returns, **config):
    folder.mkdir(parents=True)
    config = {"env": "$a_{$", "algo": "dqn", "gamma": 0.9} | config
    (folder / "config.toml").write_text("".join(f"{key} = {json.dumps(x)}\n" for key, x in config.items()))
    lines = [{"env_steps": 0, "eval_env_steps": 10 * n, "seconds": n, "eval_return": x} for n, x in enumerate(returns)]
    text = "".join(f"{json.dumps(line)}\r\n" for line in lines)
    (folder / "metrics.jsonl").write_text(f'\ufeff{text}{{"env_steps": 9, "eval_return": ')


def test_a_plot_groups_runs_that_differ_only_in_their_seed(tmp_path):
    for seed, returns in enumerate(([0, 10, 99], [0, 20], [0, 60])):
        write_run(tmp_path / f"runs/{seed}", returns, seed=seed)
    write_run(tmp_path / "runs/other", [5, 5], seed=0, gamma=0.5)
    groups = grouped([read_curve(run, "steps", "eval") for run in find_runs([tmp_path / "runs", tmp_path / "runs/0"])])
    assert [label(group, groups) for group in groups] == ["dqn, gamma=0.9 (3 runs)", "dqn, gamma=0.5"]
    assert [values[-1] for values in mean_with_band(groups[0])] == [10, 30, 10, 60]
    plot([tmp_path / "runs"], tmp_path / "out.png", "seconds", None)
    assert imageio.imread(tmp_path / "out.png").std() > 10
    with pytest.raises(UsageError, match=r"no metrics\.jsonl in"):
        plot([tmp_path / "missing"], tmp_path / "out.png", "steps", None)
    with pytest.raises(UsageError, match="no training return"):
        plot([tmp_path / "runs"], tmp_path / "out.png", "steps", "train")


def test_the_interval_is_that_of_the_mean():
    samples = np.random.default_rng(0).normal(size=400)
    half = 1.96 * samples.std() / 20
    assert bootstrap_interval(samples) == pytest.approx((samples.mean() - half, samples.mean() + half), abs=0.1 * half)


@pytest.mark.parametrize(("env", "name", "size"), [("CartPole-v1", "a.mp4", (400, 600)), (CATCH, "a.mp4", (250, 250))])
def test_a_video_shows_the_first_episodes_that_were_scored(env, name, size, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    run = train_briefly(env, "dqn")
    scores = greenroom.evaluate(run.dir, episodes=5, video=name)
    assert scores == greenroom.evaluate(run.dir, episodes=5)
    assert scores.interval[0] <= scores.mean_return <= scores.interval[1]
    frames = imageio.mimread(name, memtest=False)
    steps = 27 if env == CATCH else sum(scores.returns[:3])
    assert (len(frames), frames[0].shape[:2]) == (steps + 3, size)


def test_an_env_that_cannot_be_filmed_leaves_no_file(tmp_path):
    run = train_briefly(named("Sampled"), "dqn", run_dir="run")
    with pytest.raises(UsageError, match="render"):
        greenroom.evaluate(run.dir, video="a.gif")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


class Careless(gym.Env):
    observation_space = gym.spaces.Dict({"x": gym.spaces.Box(0, 1, (2,)), "same": gym.spaces.Box(0, 1, (1,))})
    action_space = gym.spaces.Box(-np.inf, np.inf, (1,))

    def reset(self, *, seed=None, options=None):
        return {"x": np.random.rand(2) * 9, "same": [0]}, {}

    def step(self, action):
        return self.reset()[0], 0, False, False, {}


def test_check_lists_an_envs_problems(capsys):
    check_env({"env": f"{__file__}:Careless"})
    out = capsys.readouterr().out
    problems = ["['x'] leaves the bounds", "['same'] never changed", "Every reward was 0", "No episode ended"]
    for text in [
        *problems,
        "no usable bounds",
        "starts differently",
        "6 found",
        "a2c, ppo, impala; by",
        "ppo made 1",
    ]:
        assert text in out


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_check_makes_an_update_with_every_algorithm_and_settings_explains_it(algo, capsys, tmp_path):
    check_env({"env": "Pendulum-v1" if algo in CONTINUOUS else "CartPole-v1", "algo": algo})
    out = capsys.readouterr().out
    assert "none found" in out
    assert f"{algo} made " in out
    assert "made 0" not in out
    assert not list(tmp_path.iterdir())
    settings(algo)
    lines = capsys.readouterr().out.splitlines()
    for key in ALGORITHMS[algo].settings_type.model_fields:
        assert lines[[line.split(" =")[0] for line in lines].index(f"  {key}") + 1].startswith("      ")


def test_evaluate_keeps_the_trained_env_args_when_the_envs_file_has_moved(tmp_path):
    run = train_briefly(CATCH, "dqn", env_args={"size": 6})
    shutil.copy(ROOT / "examples/catch.py", tmp_path)
    assert greenroom.evaluate(run.dir / "best.safetensors", "catch.py:Catch").mean_length == 5
