"""Watching a learner's snapshots on behalf of a user, who should hear why none comes."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from greenroom.common import run_files
from greenroom.common.errors import GreenroomError, NoLearnerError, UsageError
from greenroom.common.rpc.addresses import is_address
from greenroom.common.rpc.client import Client
from greenroom.common.rpc.credentials import presented
from greenroom.common.rpc.protocol import LONGEST_INTERVAL_SECONDS, Published
from greenroom.common.rpc.subscriber import Subscriber
from greenroom.proto.control_pb2 import WatchRequest

T = TypeVar("T")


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
    timeout, shown = None if timeout is None else seconds("The time-out", timeout), presented(credentials)
    if not is_address(learner) and Path(learner).expanduser().is_file():
        raise UsageError(f"{learner} is a file, which does not change. Name a learner's HOST:PORT or its run folder.")
    if "://" in learner:
        raise UsageError(f"Write a learner's address as HOST:PORT, and not as a URL like {learner}.")
    subscriber = Subscriber(lambda: Client.find(learner, shown), request, prepare)
    try:
        if subscriber.wait_for(
            0, timeout, lambda: subscriber.run_finished or isinstance(subscriber.problem, UsageError)
        ):
            return subscriber
        raise _why_none_came(subscriber, learner, request.best, timeout)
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
