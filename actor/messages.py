"""What a supervisor and the actor process that it has started tell each other, as lines of JSON."""

import logging
from typing import Any

from pydantic import Field

from greenroom.common.record import Record
from greenroom.common.rpc.credentials import Credentials


class ActorConfig(Record):
    learner: str
    actor_id: str = ""
    credentials: Credentials | None = None
    patience_seconds: float | None = None
    data_port: int | None = None
    """Where the learner's data port appears from here, if it is remapped."""
    envs: int | None = None
    env: str | None = None
    env_args: dict[str, Any] = Field(default_factory=dict)


class Report(Record):
    """Each is also a heartbeat. Lines that are not reports are a stack trace, from a crash or a hang."""

    env_timeout_seconds: float | None = None
    has_delivered: bool = False
    message: str = ""
    """A log message for the user."""
    level: int = logging.INFO
    error: str = ""
    final: bool = False
    """A restart would meet the same error."""
    about_env: bool = True
    """False if the error concerns only the connection between this actor and its learner."""
    run_over: bool = False
    """The run has ended. This tells a normal exit from an env that calls `exit(0)`."""
