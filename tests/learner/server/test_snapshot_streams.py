import asyncio

from greenroom.common.rpc.protocol import Published
from greenroom.learner.server.snapshot_streams import Reader, Topic
from greenroom.proto.control_pb2 import SnapshotPart


def test_a_paused_reader_skips_snapshots_until_a_credit_or_the_end_hurries_it():
    async def scene():
        topic, reader, seen = Topic(), Reader(3600), []

        async def read():
            async for part in topic.read(reader):
                seen.append(SnapshotPart.FromString(part).version)

        async def announce(*versions):
            for version in versions:
                topic.announce(Published("run", version, b"x"))
                for _ in range(10):
                    await asyncio.sleep(0)

        reading = asyncio.create_task(read())
        await announce(1, 2, 3)
        reader._credited_at -= 100  # as for an actor whose chunks take that long
        reader.credit()
        await announce(4, 5, 6)
        topic.end()
        await asyncio.wait_for(reading, 60)
        return seen

    assert asyncio.run(scene()) == [1, 4, 6]
