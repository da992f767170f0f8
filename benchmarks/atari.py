"""100,000 steps of Pong with the presets, for speed and memory alone: `python -m benchmarks.atari [DEVICE]`."""

import sys
import tempfile
import threading
from pathlib import Path

import psutil

import greenroom
from benchmarks.ledger import Ledger, Row

STEPS = 100_000
FRAMES_PER_STEP = 4


def measure(algo: str, device: str) -> Row:
    """Bytes per step are the slope of the learner's resident memory over the second half of the run."""
    sizes, ended = [], threading.Event()
    with tempfile.TemporaryDirectory() as folder:
        run = greenroom.Run(Path(folder))

        def weigh() -> None:
            while not ended.wait(2):
                if (run.dir / "metrics.jsonl").exists() and STEPS / 2 < (steps := run.metrics[-1]["env_steps"]) < STEPS:
                    sizes.append((steps, psutil.Process().memory_info().rss))

        threading.Thread(target=weigh, daemon=True).start()
        greenroom.train(
            "ALE/Pong-v5", algo, actors=1, steps=STEPS, seed=101, device=device, eval_every_steps=0, run_dir=folder
        )
        ended.set()
        summary = run.summary
    (first_steps, first_bytes), (last_steps, last_bytes) = sizes[0], sizes[-1]
    return {
        "frames_per_second": round(FRAMES_PER_STEP * summary["env_steps"] / summary["seconds"]),
        "updates": summary["updates"],
        "bytes_per_step": round((last_bytes - first_bytes) / (last_steps - first_steps)) if algo == "dqn" else None,
    }


def main(device: str = "cpu") -> None:
    ledger = Ledger("atari")
    for algo in ("ppo", "dqn"):
        if not ledger.rows(algo=algo, device=device):
            ledger.add({"algo": algo, "device": device} | measure(algo, device))


if __name__ == "__main__":
    main(*sys.argv[1:])
