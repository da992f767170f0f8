"""What a full replay adds to a process's resident memory: `python -m benchmarks.replay_memory`."""

import subprocess
import sys

import numpy as np
import psutil

from benchmarks.ledger import Ledger
from greenroom.common.chunks import Layout, Window
from greenroom.common.spaces import Actions, Leaf, Spaces
from greenroom.learner.stores.replay import Replay

VECTOR = Leaf(kind="vector", shape=(4,), dtype="float32")
FRAME = Leaf(kind="image", shape=(84, 84), dtype="uint8", brightest=255)
CASES = {  # leaf, frame stack, steps in a column, capacity
    "4 floats": (VECTOR, 1, 32, 1_000_000),
    "84×84 frames, stacked by 4": (FRAME, 4, 64, 100_000),
}


def measure(name: str) -> None:
    leaf, stack, column_steps, capacity = CASES[name]
    actions = Actions(kind="discrete", shape=(), dtype="int64", counts=(2,), starts=(0,))
    spaces = Spaces(leaves=(leaf,), actions=actions)
    layout = Layout(spaces=spaces, window=Window(length=4), windows_per_column=column_steps, frame_stack=stack)
    chunk = {key: np.zeros((layout.rows, 1, *cell.shape), cell.dtype) for key, cell in layout.cells().items()}
    before = psutil.Process().memory_info().rss
    replay = Replay(layout, capacity, 0.6, np.random.default_rng(0))
    while replay.size < capacity:
        replay.add(chunk)
    replay.sample(1, 32, 1.0)
    used = (psutil.Process().memory_info().rss - before) / replay.size
    row_bytes = sum(cell.nbytes for cell in layout.cells().values())
    Ledger("replay_memory").add({"rows": name, "steps": replay.size, "row_bytes": row_bytes, "bytes_per_step": used})


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1])
    else:
        for case in CASES:  # each in a process of its own, which has no freed memory to reuse
            if not Ledger("replay_memory").rows(rows=case):
                subprocess.run([sys.executable, "-m", "benchmarks.replay_memory", case], check=True)
