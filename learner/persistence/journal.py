"""The journal: every accepted chunk, on disk before it is acknowledged. Replay is the journal's tail.

A segment file is a line that names the format, then records. A record is a mark, a prefix with a checksum of its own, a
head and a body. The first record's head is the JSON of the totals so far, so a segment needs no earlier one. In each
later record the head is a protobuf `Header`, and the body is the chunk's frames.
"""

import logging
import os
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple

from google.protobuf.message import DecodeError
from pydantic import ConfigDict, Field, NonNegativeInt

from greenroom.common.chunks import MAX_CHUNK_BYTES, Frame
from greenroom.common.errors import DiskError, MalformedError, NewerFormatError, UsageError
from greenroom.common.record import Record
from greenroom.common.system.files import for_message, sync_path
from greenroom.learner.actor_pool import MAX_ACTORS, REMEMBERED_ACTORS
from greenroom.proto import data_pb2 as data

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
MAGIC = b"greenroom journal "
FIRST_LINE = b"%b%d\n" % (MAGIC, FORMAT_VERSION)
MARK = b"\xf7GR\xa5"  # by which reading finds the next record after damage
FIELDS = struct.Struct("<IIII")  # the head's bytes, the body's bytes, the env steps, and the CRC-32 of head and body
PREFIX_BYTES = len(MARK) + FIELDS.size + 4
RECORD_OVERHEAD_BYTES = 72
SEGMENTS_PER_REPLAY = 16
SEGMENT_BYTES = (1 << 18, 1 << 28)  # the least and the most


class Totals(Record):
    """What all the chunks so far add up to."""

    model_config = ConfigDict(frozen=False)

    columns: NonNegativeInt = 0
    env_steps: NonNegativeInt = 0
    episodes: NonNegativeInt = 0
    env_faults: NonNegativeInt = 0
    acknowledged: dict[str, NonNegativeInt] = Field(default_factory=dict)
    """The last sequence number of each recent actor, by which a chunk that is sent again is recognised."""

    def add(self, header: data.Header, steps: int) -> None:
        self.columns += header.columns
        self.env_steps += steps
        self.episodes += header.episodes.count
        self.env_faults += header.faults
        self.acknowledged.pop(header.actor_id, None)
        self.acknowledged[header.actor_id] = header.sequence
        if len(self.acknowledged) > MAX_ACTORS + REMEMBERED_ACTORS:
            del self.acknowledged[next(iter(self.acknowledged))]


class Entry(NamedTuple):
    columns: int
    body: bytes


class Journal:
    """It keeps at least `keep_columns`. An append survives a kill at once, and a power cut after `sync`."""

    def __init__(
        self, folder: Path, keep_columns: int, column_bytes: int, check_held: Callable[[], None] = lambda: None
    ) -> None:
        self._check_held = check_held
        self.folder, self._keep_columns = folder, keep_columns
        kept_bytes = keep_columns * (column_bytes + RECORD_OVERHEAD_BYTES)
        self._segment_bytes = min(max(kept_bytes // SEGMENTS_PER_REPLAY, SEGMENT_BYTES[0]), SEGMENT_BYTES[1])
        self.most_bytes = kept_bytes + 2 * self._segment_bytes
        self.totals = Totals()
        self.gaps: list[tuple[int, int]] = []
        """Where `read` found steps missing between two segments, as env steps before and after."""
        self._oldest: Totals | None = None
        self._starts: dict[Path, int] = {}  # each segment's first column, oldest first
        self._unsynced: set[Path] = set()
        self._file: BinaryIO | None = None

    def read(self) -> Iterator[Entry]:
        """Every chunk that has survived, oldest first. It brings the totals up to date, so call it before `append`."""
        paths = sorted(path for path in self.folder.glob("*.segment") if path.stem.isdigit())
        for path in paths:
            self._starts[path] = self.totals.columns
            try:
                with path.open("rb") as file:
                    yield from self._read_segment(file, path, path == paths[-1])
            except OSError as error:
                raise DiskError("read", for_message(path), error) from None
            except NewerFormatError as error:
                raise UsageError(f"Cannot resume from {for_message(path)}: {error}.") from None

    def gap_at_start(self) -> list[tuple[int, int]]:
        """The steps before the oldest segment that should have been kept, if there are any. Call it after `read`."""
        oldest = self._oldest or Totals()
        missing_columns = min(oldest.columns, self._keep_columns - (self.totals.columns - oldest.columns))
        if missing_columns <= 0:
            return []
        return [(oldest.env_steps - oldest.env_steps * missing_columns // oldest.columns, oldest.env_steps)]

    def append(self, header: data.Header, frames: Sequence[Frame], steps: int) -> None:
        kept = data.Header(
            actor_id=header.actor_id, sequence=header.sequence, columns=header.columns, faults=header.faults
        )
        kept.episodes.count = header.episodes.count
        try:
            if self._file is None or self._file.tell() >= self._segment_bytes:
                self._begin_segment()
            self._write(_record(kept.SerializeToString(), frames, steps))
        except OSError as error:
            raise DiskError("write", for_message(self.folder), error) from None
        self.totals.add(kept, steps)

    def take_unsynced(self) -> list[Path]:
        """The segments that have been written since the last call."""
        segments, self._unsynced = list(self._unsynced), set()
        return segments

    def sync(self, segments: list[Path]) -> None:
        """Any thread may call it."""
        try:
            for path in [*segments, self.folder] if segments else []:
                with suppress(FileNotFoundError):  # replay has moved past it
                    sync_path(path)
        except OSError as error:
            raise DiskError("write", for_message(self.folder), error) from None

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    def _read_segment(self, file: BinaryIO, path: Path, is_last: bool) -> Iterator[Entry]:
        size, line = os.fstat(file.fileno()).st_size, file.readline(64)
        version = line.removeprefix(MAGIC).strip()
        if line.startswith(MAGIC) and version.isdigit() and int(version) > FORMAT_VERSION:
            raise NewerFormatError("journal", version.decode(), FORMAT_VERSION)
        name = for_message(path)
        opening, damaged = file.seek(min(size, len(FIRST_LINE))), 0
        while (start := file.tell()) < size:
            try:
                head, body, steps = _next_record(file, size)
                if start == opening:
                    before, self.totals = self.totals, Totals.parse(head)
                    if self._oldest is None:
                        self._oldest = self.totals.model_copy()
                    elif self.totals.env_steps > before.env_steps:
                        self.gaps.append((before.env_steps, self.totals.env_steps))
                    self._starts[path] = self.totals.columns
                    continue
                header = data.Header.FromString(head)
            except EOFError:
                if is_last:  # a write that was cut short, and so was never acknowledged
                    log.warning(
                        f"The journal's last record is torn, and is left out: {size - start:,} bytes of {name}."
                    )
                    os.truncate(path, start)
                else:
                    damaged += size - start
                break
            except (MalformedError, DecodeError):
                file.seek(start + 1)
                skipped = file.read().find(MARK)
                damaged += file.seek(size if skipped < 0 else start + 1 + skipped) - start
                continue
            self.totals.add(header, steps)
            yield Entry(header.columns, body)
        if damaged:
            log.warning(f"{damaged:,} bytes of {name} are damaged and left out. The rest of the journal is used.")

    def _begin_segment(self) -> None:
        self.close()
        self._check_held()
        self.folder.mkdir(exist_ok=True)
        self._path = self.folder / f"{max((int(path.stem) for path in self._starts), default=0) + 1:010d}.segment"
        self._file = self._path.open("wb", buffering=0)
        self._starts[self._path] = self.totals.columns
        self._write(FIRST_LINE + _record(self.totals.model_dump_json().encode(), [], 0))
        paths = list(self._starts)
        for oldest, following in pairwise(paths[:-1]):
            if self.totals.columns - self._starts[following] >= self._keep_columns:
                oldest.unlink(missing_ok=True)
                self._unsynced.discard(oldest)
                del self._starts[oldest]

    def _write(self, record: bytes) -> None:
        assert self._file is not None
        self._unsynced.add(self._path)
        start, left = self._file.tell(), memoryview(record)
        try:
            while left:
                left = left[self._file.write(left) :]
        except OSError:
            with suppress(OSError):
                self._file.truncate(start)
            self.close()
            raise


def _record(head: bytes, frames: Sequence[Frame], steps: int) -> bytes:
    checksum = zlib.crc32(head)
    for frame in frames:
        checksum = zlib.crc32(frame, checksum)
    return b"".join([_prefix(FIELDS.pack(len(head), sum(map(len, frames)), steps, checksum)), head, *frames])


def _prefix(fields: bytes) -> bytes:
    return MARK + fields + zlib.crc32(fields).to_bytes(4, "little")


def _next_record(file: BinaryIO, file_bytes: int) -> tuple[bytes, bytes, int]:
    """`EOFError` is a record that is sound as far as it goes."""
    prefix = file.read(PREFIX_BYTES)
    if len(prefix) < PREFIX_BYTES:
        raise EOFError
    fields = prefix[len(MARK) : -4]
    head_bytes, body_bytes, steps, checksum = FIELDS.unpack(fields)
    if prefix != _prefix(fields) or head_bytes + body_bytes > 2 * MAX_CHUNK_BYTES:
        raise MalformedError("a record's prefix is damaged")
    if head_bytes + body_bytes > file_bytes - file.tell():
        raise EOFError
    head, body = file.read(head_bytes), file.read(body_bytes)
    if zlib.crc32(body, zlib.crc32(head)) != checksum:
        raise MalformedError("a record does not match its checksum")
    return head, body, steps
