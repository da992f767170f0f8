"""Stable-Baselines3's SAC on HalfCheetah, the yardstick for a budget far below that of any published score."""

import time

import torch
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from benchmarks.ledger import Ledger

ENV, STEPS, SEED = "HalfCheetah-v5", 100_000, 101
WARMUP_STEPS = 10_000  # the one setting that rl-baselines3-zoo changes for this task


def main() -> None:
    ledger = Ledger("peer_score")
    if ledger.rows(env=ENV, seed=SEED):
        return
    torch.set_num_threads(1)
    started = time.monotonic()
    model = SAC("MlpPolicy", ENV, learning_starts=WARMUP_STEPS, seed=SEED, device="cpu").learn(STEPS)
    seconds = time.monotonic() - started
    score, _ = evaluate_policy(model, make_vec_env(ENV, n_envs=20, seed=10_000 + SEED), n_eval_episodes=100)
    ledger.add({"env": ENV, "algo": "sac", "seed": SEED, "steps": STEPS, "score": score, "seconds": round(seconds)})


if __name__ == "__main__":
    main()
