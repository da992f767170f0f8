"""Polling a learner's status."""

import time
from collections.abc import Iterator
from pathlib import Path

from greenroom.common.errors import RunError, UsageError
from greenroom.common.rpc.addresses import find_learner
from greenroom.common.rpc.client import Client, call_until_answered
from greenroom.common.rpc.credentials import given_credentials
from greenroom.common.system.streams import stdout_is_closed
from greenroom.proto.control_pb2 import Status, StatusRequest

POLL_SECONDS = 1.0


def statuses(learner: str, credentials: Path | None) -> Iterator[Status]:
    """One a second until the run ends. The first call must succeed; after that, it waits through restarts."""
    if find_learner(learner) is None:
        if not Path(learner).expanduser().is_dir():
            raise UsageError(f"{learner!r} is neither HOST:PORT nor a run folder.")
        raise RunError(f"No learner is running in {learner}. If its run has ended, see summary.json there.")
    own_credentials = given_credentials(credentials)
    client = Client.find(learner, own_credentials)
    try:
        status = client.status()
        while status.status not in ("finished", "failed"):
            yield status
            if stdout_is_closed.is_set():
                return
            try:
                status = _next_status(client)
            except RunError:
                client.close()
                client, status = call_until_answered(learner, own_credentials, Client.status, None)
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
