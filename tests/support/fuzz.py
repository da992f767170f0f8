"""Feeds damaged input to the project's own parsers. Run it with a number of rounds to do so under a memory cap."""

import json
import random
import resource
import sys
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

import psutil
from gymnasium import spaces

from greenroom import UsageError
from greenroom.common.chunks import ChunkReader
from greenroom.common.errors import MalformedError
from greenroom.common.snapshots import FORMAT, Snapshot, SnapshotInfo
from greenroom.common.spaces import Spaces
from greenroom.learner.persistence.journal import Journal
from greenroom.proto.data_pb2 import Header
from support.envs import Sampled
from support.rig import Rig, small

SPARE_BYTES = 512 << 20
EXTREMES = [
    0,
    -1,
    1,
    2,
    7,
    64,
    16_384,
    100_000,
    2**24,
    2**63,
    1e308,
    "",
    "image",
    "box",
    None,
    True,
    [],
    [16_384] * 16,
    {},
]


def damaged(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 3, 20])):
        place, size = rng.randrange(min(len(data), rng.choice([64, 1 << 30])) + 1), rng.choice([1, 1, 4, 8, 999])
        data[place : place + size] = rng.choice(
            [rng.randbytes(size), b"\xff" * size, bytes(size), b"", rng.randbytes(2 * size)]
        )
    return bytes(data)


def edited(rng, text):
    """The same JSON with a few values swapped for extreme ones."""
    root = json.loads(text)
    for _ in range(rng.choice([1, 1, 2, 4])):
        node = root
        while True:
            key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not (isinstance(node[key], dict | list) and node[key]) or rng.random() < 0.1:
                break
            node = node[key]
        node[key] = json.loads(json.dumps(rng.choice(EXTREMES)))
    return json.dumps(root)


class Parsers:
    """Each method tries one damaged input. It returns, or raises `MalformedError` or `UsageError`."""

    NAMES = ("chunk", "spaces", "snapshot_bytes", "snapshot_description", "journal")

    def __init__(self, folder):
        observation = spaces.Dict(
            a=spaces.Box(-1, 1, (2,)), b=spaces.Discrete(3), c=spaces.Box(0, 255, (5, 5), "uint8")
        )
        self.rig = Rig(lambda: Sampled(observation), "dqn", **small("dqn", hidden=[4]))
        self.frames = [array.tobytes() for array in self.rig.collect().values()]
        self.reader, self.snapshot = ChunkReader(self.rig.layout), self.rig.publisher.latest.data
        self.folder, journal = folder, Journal(folder, 100, 100)
        for sequence in range(1, 4):
            journal.append(Header(actor_id="a", sequence=sequence, columns=2), self.frames, 16)
        journal.close()
        (self.segment,) = folder.iterdir()
        self.journal_bytes = self.segment.read_bytes()

    def chunk(self, rng):
        frames = [damaged(rng, frame) if rng.random() < 0.2 else frame for frame in self.frames]
        self.rig.store.add(self.reader(frames[: rng.choice([99, 99, 99, 3])], rng.choice([2, 2, 2, 0, 2**32 - 1])), 0)

    def spaces(self, rng):
        text = self.rig.spaces.model_dump_json()
        self.rig.spaces.difference(
            Spaces.parse(edited(rng, text) if rng.random() < 0.7 else damaged(rng, text.encode()))
        )

    def snapshot_bytes(self, rng):
        weights = Snapshot.decode(damaged(rng, self.snapshot)).weights
        assert all((x == weights[name]).all() for name, x in Snapshot.decode(self.snapshot).weights.items())

    def snapshot_description(self, rng):
        info, weights = FORMAT.unpack(self.snapshot)
        policy = json.loads(edited(rng, info.policy.model_dump_json()))
        info = SnapshotInfo.parse(json.dumps(info.model_dump(mode="json") | {"policy": policy}))
        if not info.policy.network.encoder:  # which `load` refuses unless told otherwise
            Snapshot.decode(FORMAT.pack(info, weights)).build()

    def journal(self, rng):
        self.segment.write_bytes(damaged(rng, self.journal_bytes))
        with mock.patch("greenroom.learner.persistence.journal.log") as log:
            entries = list(Journal(self.folder, 100, 100).read())
        assert all(entry == (2, b"".join(self.frames)) for entry in entries)
        if log.warning.called:
            raise MalformedError(log.warning.call_args[0][0])
        assert len(entries) == 3 or self.segment.stat().st_size < len(self.journal_bytes)  # cut between two records

    def outcome(self, name, rng):
        try:
            getattr(self, name)(rng)
        except (MalformedError, UsageError) as error:
            message = str(error)
        else:
            return "sound"
        assert 0 < len(message) < 1000
        return "refused"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        parsers = Parsers(Path(scratch))
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + SPARE_BYTES,) * 2)
        rounds = range(int(sys.argv[1]))
        print(
            json.dumps(Counter(parsers.outcome(name, random.Random(seed)) for seed in rounds for name in Parsers.NAMES))
        )
