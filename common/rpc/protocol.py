"""What both ends of the protocol agree on beyond the .proto files: timing, limits, and snapshots in parts."""

import time
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial

from greenroom.common.errors import MalformedError
from greenroom.proto.control_pb2 import SnapshotPart

PROTOCOL_VERSION = 1

HEARTBEAT_SECONDS = 0.5
LEASE_SECONDS = 4.0
"""An actor that has been silent for this long loses its credits and its evaluation."""

MAX_HEADER_BYTES = 1 << 16
MAX_ERROR_LENGTH = 8_000
MAX_INFO_KEYS = 32
MAX_INFO_KEY_LENGTH = 64
MAX_SNAPSHOT_BYTES = 1 << 31
PART_BYTES = 1 << 20
LONGEST_INTERVAL_SECONDS = 3600

_KEEPALIVE = [
    ("grpc.keepalive_time_ms", 2_000),
    ("grpc.keepalive_timeout_ms", 6_000),
    # Without these two, pings never notice a frozen peer.
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.ping_timeout_ms", 6_000),
]
CHANNEL_OPTIONS = [
    *_KEEPALIVE,
    ("grpc.enable_http_proxy", 0),  # or $http_proxy captures even loopback
    ("grpc.use_local_subchannel_pool", 1),  # or a new channel inherits an old one's dead connection
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
]
SERVER_OPTIONS = [
    *_KEEPALIVE,
    ("grpc.http2.min_ping_interval_without_data_ms", 1_000),
    ("grpc.so_reuseport", 0),  # or two learners share a port silently
]


@dataclass(frozen=True)
class Published:
    """An encoded snapshot, which all its readers share."""

    run_id: str
    version: int
    data: bytes
    published_at: float = field(default_factory=time.monotonic, compare=False)
    """On this machine's monotonic clock."""

    @cached_property
    def parts(self) -> list[bytes]:
        """Serialised `SnapshotPart`s."""
        size = len(self.data)
        part = partial(SnapshotPart, run_id=self.run_id, version=self.version, total_bytes=size)
        checksum = zlib.crc32(self.data)
        pieces = (self.data[offset : offset + PART_BYTES] for offset in range(0, size, PART_BYTES))
        return [part(checksum=checksum, data=piece).SerializeToString() for piece in pieces]


def assemble(parts: Iterable[SnapshotPart]) -> Iterator[Published]:
    """The whole snapshots in a stream of parts."""
    pieces: list[bytes] = []
    size = 0
    published_at = 0.0
    for part in parts:
        if not pieces:
            published_at = time.monotonic() - part.age_seconds
        if part.total_bytes > MAX_SNAPSHOT_BYTES:
            raise MalformedError(f"a snapshot has {part.total_bytes:,} bytes, past the limit of {MAX_SNAPSHOT_BYTES:,}")
        pieces.append(part.data)
        size += len(pieces[-1])
        if size >= part.total_bytes:
            data = b"".join(pieces)
            if size != part.total_bytes or zlib.crc32(data) != part.checksum:
                raise MalformedError(f"snapshot {part.version} does not match its checksum")
            yield Published(part.run_id, part.version, data, published_at)
            pieces = []
            size = 0
