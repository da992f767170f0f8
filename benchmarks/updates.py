"""Updates per second beside Stable-Baselines3, sampling included: `python -m benchmarks.updates [DEVICE]`.

Both sides get one core and one thread, the same networks and batch, and a replay of 10,000 steps. They take turns, so
that a noisy machine slows both. Run nothing else meanwhile.
"""

import os
import sys
import tempfile
import time
from typing import Any

import torch
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.logger import Logger

import greenroom
from benchmarks.ledger import Ledger

ROUNDS = 5
FILLED_STEPS = 10_000
BURST = 32
CASES = [  # algorithm, env, width, batch size, updates timed
    ("sac", "Pendulum-v1", 64, 64, 960),
    ("sac", "Pendulum-v1", 256, 256, 256),
    ("dqn", "CartPole-v1", 64, 64, 4800),
    ("dqn", "CartPole-v1", 256, 64, 1920),
]
LIKE_THE_PEER = {"prioritized": False, "n_step": 1, "normalize_observations": False}
PLAIN_DQN = {"double_q": False, "dueling": False, "layer_norm": False}


def ours(algo: str, env: str, updates: int, **settings: Any) -> float:
    """A whole run's time, less that of the same run without updates."""
    seconds = []
    for ratio in (1e-6, updates / BURST):
        with tempfile.TemporaryDirectory() as folder:
            sizes = {"steps": FILLED_STEPS + BURST, "warmup_steps": FILLED_STEPS, "updates_per_step": ratio}
            run = greenroom.train(
                env, algo, actors=0, threads=1, eval_every_steps=0, run_dir=folder, quiet=True, **sizes | settings
            )
            seconds.append(run.summary["seconds"])
            done = run.summary["updates"]
    return float(done / (seconds[1] - seconds[0]))


def theirs(algo: str, env: str, updates: int, hidden: list[int], batch_size: int, device: str) -> float:
    peer = {"sac": SAC, "dqn": DQN}[algo]
    model = peer("MlpPolicy", env, learning_starts=FILLED_STEPS + 1, policy_kwargs={"net_arch": hidden}, device=device)
    model.learn(FILLED_STEPS).set_logger(Logger(None, []))
    model.train(BURST, batch_size)
    started = time.perf_counter()
    for _ in range(updates // BURST):
        model.train(BURST, batch_size)
    return updates / (time.perf_counter() - started)


def main(device: str = "cpu") -> None:
    if device == "cpu":
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    ledger = Ledger("updates")
    ours("sac", "Pendulum-v1", BURST, device=device)  # the first run pays for imports
    for number in range(ROUNDS):
        for algo, env, width, batch_size, updates in CASES:
            key = {"algo": algo, "width": width, "batch_size": batch_size, "device": device, "round": number}
            if ledger.rows(**key):
                continue
            sizes: dict[str, Any] = {"hidden": [width, width], "batch_size": batch_size, "device": device}
            plain = LIKE_THE_PEER | (PLAIN_DQN if algo == "dqn" else {})
            rates = {
                "sb3": theirs(algo, env, updates, **sizes),
                "like_sb3": ours(algo, env, updates, **sizes | plain),
                "prioritized": ours(algo, env, updates, **sizes),
            }
            ledger.add(key | {name: round(rate) for name, rate in rates.items()})


if __name__ == "__main__":
    main(*sys.argv[1:])
