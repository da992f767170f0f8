"""How soon a follower acts on a snapshot, and what followers cost: `python -m benchmarks.followers`.

The learner and its actor share one core, and the followers the other. It trains DQN with a 1 MB policy, on chunks
so long that it publishes about once a second. Run nothing else meanwhile.
"""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.ledger import Ledger, Row
from benchmarks.rigs import CORES, connect, flags, process, rate
from greenroom.common.rpc.client import Client
from greenroom.common.rpc.protocol import Published, assemble
from greenroom.proto.control_pb2 import WatchRequest

LEARNER_CORE, OTHER_CORE = CORES[0], CORES[-1]
ROUNDS, ROUND_SECONDS, SNAPSHOTS_TIMED = 9, 6.0, 30
READING, FROZEN = 90, 10
SETTINGS = {
    "hidden": "[500,500]",
    "column_steps": 160,
    "envs_per_actor": 4,
    "eval_every_steps": 0,
    "steps": "1e9",
    "compile": "off",
}


def learner(folder: str) -> None:
    """A real learner, which notes when it begins to make each snapshot. Processes share the monotonic clock."""
    from greenroom.cli.app import main
    from greenroom.learner.publisher import Publisher

    publish, log = Publisher.publish, Path(folder, "published").open("a", buffering=1)  # noqa: SIM115

    def noted(self: Publisher) -> Published:
        began, snapshot = time.monotonic(), publish(self)
        print(snapshot.version, began, len(snapshot.data), file=log)
        return snapshot

    Publisher.publish = noted  # type: ignore[method-assign]
    sys.argv[1:] = ["learner", "CartPole-v1", "--algo=dqn", "--bind=127.0.0.1:0", f"--run-dir={folder}/run"]
    sys.argv += flags(SETTINGS)
    main()


def followers(run: str, count: str) -> None:
    """Each has a connection of its own, and checks every snapshot's checksum."""
    ready = threading.Semaphore(0)

    def follow() -> None:
        with Client.find(run) as client:
            for _ in assemble(client.run.WatchSnapshots(WatchRequest())):
                ready.release()
                received.append(None)

    received: list[None] = []
    for _ in range(int(count)):
        threading.Thread(target=follow, daemon=True).start()
    for _ in range(int(count)):
        ready.acquire()
    while True:
        print(len(received), flush=True)
        input()


def received(crowd: subprocess.Popen[str]) -> int:
    assert crowd.stdin
    assert crowd.stdout
    count = int(crowd.stdout.readline())
    print(file=crowd.stdin, flush=True)
    return count


def cost(run: str, client: Client) -> Row:
    alone = rate(client, "updates", ROUND_SECONDS)
    with (
        process(__spec__.name, "followers", run, READING, core=OTHER_CORE) as reading,
        process(__spec__.name, "followers", run, FROZEN, core=OTHER_CORE) as frozen,
    ):
        received(frozen), received(reading)
        frozen.send_signal(signal.SIGSTOP)
        before = received(reading)
        followed = rate(client, "updates", ROUND_SECONDS)
        received(reading)
        each = (received(reading) - before) / READING / ROUND_SECONDS
    return {"alone": round(alone, 1), "followed": round(followed, 1), "snapshots_per_second": round(each, 2)}


def delay(folder: str) -> Row:
    import torch

    import greenroom

    torch.set_num_threads(1)
    acted_at: dict[int, float] = {}
    with greenroom.follow(f"{folder}/run", min_interval=0) as policy:
        while len(acted_at) <= SNAPSHOTS_TIMED:
            version = policy.version
            policy([0.0, 0.0, 0.0, 0.0])
            acted_at.setdefault(version, time.monotonic())
            time.sleep(0.001)
    rows = [line.split() for line in Path(folder, "published").read_text().splitlines()]
    delays = [1000 * (acted_at[int(x[0])] - float(x[1])) for x in rows if int(x[0]) in acted_at][1:]
    return {"bytes": int(rows[-1][2]), "median_ms": round(median(delays), 1), "ms": [round(x, 1) for x in delays]}


def main() -> None:
    ledger = Ledger("followers")
    os.sched_setaffinity(0, {OTHER_CORE})
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        run = f"{folder}/run"
        cleanup.enter_context(process(__spec__.name, "learner", folder, core=LEARNER_CORE))
        cleanup.enter_context(process("greenroom", "actor", "--learner", run, core=LEARNER_CORE))
        client = connect(run)
        while client.status().updates < 500:
            time.sleep(0.5)
        if not ledger.rows(trial="delay"):
            ledger.add({"trial": "delay"} | delay(folder))
        for number in range(ROUNDS):
            if not ledger.rows(trial="cost", round=number):
                ledger.add({"trial": "cost", "round": number} | cost(run, client))


if __name__ == "__main__":
    role, *arguments = sys.argv[1:] or ["main"]
    {"main": main, "learner": learner, "followers": followers}[role](*arguments)  # type: ignore[operator]
