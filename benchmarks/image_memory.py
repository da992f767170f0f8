"""The peak memory of PPO with its defaults on 480×640×3 images: `python -m benchmarks.image_memory`.

The learner's peak is the kernel's record. That of all the processes together is sampled 50 times a second.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import gymnasium
import numpy as np
import psutil

from benchmarks.ledger import Ledger

SHAPE = (480, 640, 3)
ROLLOUT_STEPS = 128 * 8
ROLLOUTS = 2
GIB = 2**30


class Camera(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, SHAPE, np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._frame(), {}

    def step(self, action):
        self.steps += 1
        reward = float(action == self.is_bright)
        return self._frame(), reward, False, self.steps == 50, {}

    def _frame(self):
        self.is_bright = self.np_random.integers(2)
        return np.full(SHAPE, 50 + 150 * self.is_bright, np.uint8)


def peak_bytes(process: psutil.Process) -> int:
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next((1024 * int(line.split()[1]) for line in lines if line.startswith("VmHWM")), 0)


def measure(actors: int) -> None:
    learner = together = 0
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "greenroom", "train", "benchmarks.image_memory:Camera", "--algo=ppo"]
        command += [f"--actors={actors}", f"--steps={ROLLOUTS * ROLLOUT_STEPS - 100}", f"--run-dir={folder}/run"]
        run = psutil.Popen([*command, "--seed=1", "--device=cpu"], stdout=subprocess.DEVNULL)
        while run.poll() is None:
            with suppress(psutil.Error, OSError):
                learner = max(learner, peak_bytes(run))
                resident = sum(x.memory_info().rss for x in (run, *run.children(recursive=True)))
                together = max(together, learner, resident)
            time.sleep(0.02)
    assert run.returncode == 0
    rollout = ROLLOUT_STEPS * int(np.prod(SHAPE))
    sizes = {"rollout_gib": rollout, "learner_gib": learner, "together_gib": together}
    sizes["goal_gib"] = 2 * rollout + GIB
    Ledger("image_memory").add({"actors": actors} | {name: round(x / GIB, 2) for name, x in sizes.items()})


if __name__ == "__main__":
    for count in (0, 1):
        if not Ledger("image_memory").rows(actors=count):
            measure(count)
