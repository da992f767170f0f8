"""The same SAC run with 1 and with 4 actors, and what an actor weighs: `python -m benchmarks.actors`."""

import tempfile
import threading
from contextlib import suppress

import psutil

import greenroom
from benchmarks.ledger import Ledger, Row
from benchmarks.tasks import SEEDS
from greenroom.common.values import read_config

STEPS = 15_000
SETTINGS = {"learning_rate": 1e-3, "gamma": 0.99, "updates_per_step": 1, "target_tau": 0.005}


def measure(actors: int, seed: int) -> Row:
    peak_bytes, ended = [0], threading.Event()

    def weigh() -> None:
        while not ended.wait(1):
            with suppress(psutil.Error):
                peak_bytes.extend(child.memory_info().rss for child in psutil.Process().children())

    threading.Thread(target=weigh, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        run = greenroom.train(
            "Pendulum-v1", "sac", actors=actors, steps=STEPS, seed=seed, run_dir=folder, quiet=True, **SETTINGS
        )
        ended.set()
        config = read_config(run.dir / "config.toml")
        ratios = [
            line["updates"] / (line["env_steps"] - config["warmup_steps"]) / config["updates_per_step"]
            for line in run.metrics
            if line["env_steps"] >= STEPS * 2 / 3
        ]
        score = greenroom.evaluate(greenroom.load(run.dir, "last"), episodes=100, seed=10_000 + seed).mean_return
    return {"score": score, "final_ratio": ratios[-1], "least_ratio": min(ratios), "actor_mb": max(peak_bytes) / 1e6}


def main() -> None:
    ledger = Ledger("actors")
    for seed in SEEDS:
        for actors in (1, 4):
            if not ledger.rows(actors=actors, seed=seed):
                ledger.add({"actors": actors, "seed": seed} | measure(actors, seed))


if __name__ == "__main__":
    main()
