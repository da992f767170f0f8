"""Train each preset over real sockets and score it: `python -m benchmarks.scores [WORD...]`.

Words select the tasks whose name and agent contain them all. Several of these commands can run at once.
"""

import fcntl
import sys
import tempfile
import time
from pathlib import Path

import greenroom
from benchmarks.ledger import Ledger, Row
from benchmarks.tasks import TASKS, Task

EPISODES = 100


def measure(task: Task, seed: int) -> Row:
    """The score is that of the last policy, on episodes that training and its evaluations have not seen."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.monotonic()
        run = greenroom.train(
            task.env, task.algo, actors=1, steps=task.steps, seed=seed, run_dir=folder, quiet=True, **task.settings
        )
        seconds = time.monotonic() - started
        if run.summary["status"] != "finished":
            raise KeyboardInterrupt
        scores = greenroom.evaluate(greenroom.load(run.dir, "last"), episodes=EPISODES, seed=10_000 + seed)
        curve = [
            (line["eval_env_steps"], round(line["eval_return"], 2)) for line in run.metrics if "eval_return" in line
        ]
        return {"score": scores.info.get("is_success", scores.mean_return), "seconds": round(seconds), "curve": curve}


def main(words: list[str]) -> None:
    ledger = Ledger("scores")
    for task in TASKS:
        if not all(word in f"{task.name} {task.agent}" for word in words):
            continue
        for seed in task.seeds:
            key = {"task": task.name, "agent": task.agent, "steps": task.steps, "seed": seed}
            with (Path(tempfile.gettempdir()) / f"greenroom-scores {task.name} {task.agent} {seed}").open("w") as claim:
                try:
                    fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                if not ledger.rows(**key):
                    ledger.add(key | measure(task, seed))


if __name__ == "__main__":
    main(sys.argv[1:])
