"""Asking a learner for its status, again and again."""

import time
from collections.abc import Iterator
from pathlib import Path

from greenroom.common.errors import RunError, UsageError
from greenroom.common.rpc.addresses import find_learner
from greenroom.common.rpc.client import Client, insist
from greenroom.common.rpc.credentials import presented
from greenroom.proto.control_pb2 import Status, StatusRequest

POLL_SECONDS = 1.0


def statuses(learner: str, credentials: Path | None) -> Iterator[Status]:
    """Up to the run's last. The first must come at once; after it, a learner that is away is waited for."""
    if find_learner(learner) is None:
        if not Path(learner).expanduser().is_dir():
            raise UsageError(f"{learner!r} is neither HOST:PORT nor a run folder.")
        raise RunError(f"No learner is running in {learner}. If its run has ended, see summary.json there.")
    shown = presented(credentials)
    client = Client.find(learner, shown)
    try:
        status = client.status()
        while status.status not in ("finished", "failed"):
            yield status
            try:
                status = _next_status(client)
            except RunError:
                client.close()
                client, status = insist(learner, shown, Client.status, None)
        yield status
    finally:
        client.close()


def _next_status(client: Client) -> Status:
    """The pause is spent waiting for the run's end, which would otherwise be missed."""
    due = time.monotonic() + POLL_SECONDS
    try:
        ending: Status = client.call(client.run.WaitForEnd, StatusRequest(), POLL_SECONDS)
    except RunError:
        time.sleep(max(0, due - time.monotonic()))
        return client.status()
    return ending
