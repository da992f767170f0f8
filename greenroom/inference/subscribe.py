"""Subscribing to a learner's snapshots for `follow` and `pull`, with an explanation if none arrives."""

import json
import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from greenroom.common import run_files
from greenroom.common.errors import GreenroomError, MalformedError, NoLearnerError, UsageError
from greenroom.common.rpc.addresses import absolute, is_address
from greenroom.common.rpc.client import Client
from greenroom.common.rpc.credentials import given_credentials
from greenroom.common.rpc.protocol import LONGEST_INTERVAL_SECONDS, Published
from greenroom.common.rpc.subscriber import Subscriber
from greenroom.proto.control_pb2 import WatchRequest

T = TypeVar("T")


class SavedPolicy:
    """A run folder's policy, for a follower that has missed its learner: a short run, or one without sockets."""

    def __init__(self, folder: Path, which: str) -> None:
        self._summary = folder / run_files.SUMMARY
        self._policy = folder / run_files.POLICIES[which]
        self._cached: tuple[object, Published] | None = None

    def __call__(self) -> tuple[Published, bool] | None:
        """The policy and whether the run has finished. The summary is read first, since it is written last."""
        has_finished = False
        with suppress(OSError, ValueError, LookupError, TypeError):
            has_finished = json.loads(self._summary.read_bytes())["status"] == "finished"
        with suppress(OSError, MalformedError):
            return self._read(), has_finished
        return None

    def _read(self) -> Published:
        stat = self._policy.stat()
        identity = (stat.st_ino, stat.st_size, stat.st_mtime_ns)
        if self._cached is None or self._cached[0] != identity:
            from greenroom.common.snapshots import Snapshot  # which imports torch

            data = self._policy.read_bytes()
            info = Snapshot.decode(data).info
            age = max(0.0, time.time() - stat.st_mtime)
            self._cached = identity, Published(info.run_id, info.version, data, time.monotonic() - age)
        return self._cached[1]


def watch(
    learner: str,
    which: str,
    min_interval: float,
    timeout: float | None,
    credentials: str | os.PathLike[str] | None,
    prepare: Callable[[Published], T],
) -> Subscriber[T]:
    """Returns once there is a first snapshot."""
    request = WatchRequest(
        best=run_files.is_best(which),
        min_interval_seconds=seconds("The interval", min_interval, LONGEST_INTERVAL_SECONDS),
    )
    timeout = None if timeout is None else seconds("The time-out", timeout)
    own_credentials = given_credentials(credentials)
    if not is_address(learner) and Path(learner).expanduser().is_file():
        raise UsageError(f"{learner} is a file, which does not change. Name a learner's HOST:PORT or its run folder.")
    if "://" in learner:
        raise UsageError(f"Write a learner's address as HOST:PORT, and not as a URL like {learner}.")
    source = absolute(learner)
    saved = (lambda: None) if is_address(source) else SavedPolicy(Path(source), which)
    subscriber = Subscriber(lambda: Client.find(source, own_credentials), request, prepare, saved)
    try:
        subscriber.wait_for(0, timeout, lambda: subscriber.run_finished or isinstance(subscriber.problem, UsageError))
        if subscriber.newest is None:
            raise _why_none_came(subscriber, learner, request.best, timeout)
        return subscriber
    except BaseException:
        subscriber.close()
        raise


def seconds(name: str, value: object, most: float = 1e9) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not (0 <= value <= most or value == math.inf):
        raise UsageError(f"{name} should be from 0 to {most:,.0f} seconds, not {value!r:.80}.")
    return min(value, most)


def _why_none_came(subscriber: Subscriber[T], learner: str, best: bool, timeout: float | None) -> GreenroomError:
    if isinstance(subscriber.problem, UsageError):
        return subscriber.problem
    if subscriber.run_finished:
        return NoLearnerError(f"The run at {learner} has finished. Its policies are in its run folder.")
    if not subscriber.connected:
        cause = str(subscriber.problem or f"No learner answers at {learner}.")
        cause += "" if is_address(learner) or Path(learner).is_dir() else " It is neither HOST:PORT nor a folder."
    elif best:
        cause = f"The learner at {learner} has evaluated no policy yet, so it has no best one."
    else:
        cause = f"The learner at {learner} has no policy yet: it is waiting for its first actor."
    return NoLearnerError(f"No policy came in {timeout:g} s. {cause}")
