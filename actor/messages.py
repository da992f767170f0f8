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
    """Each one also shows that no env is stuck. Lines that are not reports are a stack, from a crash or a hang."""

    env_timeout_seconds: float | None = None
    has_delivered: bool = False
    message: str = ""
    """A log message for the user."""
    level: int = logging.INFO
    error: str = ""
    final: bool = False
    """Another try would meet the same error."""
    about_env: bool = True
    """Otherwise the error is between this actor and its learner, and says nothing about the run."""
    run_over: bool = False
    """It is about to exit with 0 for that reason, and not because an env did."""
