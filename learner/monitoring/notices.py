"""What the learner tells its user, without repeating itself."""

import math
import time
from typing import Protocol

from greenroom.proto.control_pb2 import Status

REPEAT_SECONDS = 30.0


class Audience(Protocol):
    def say(self, text: str) -> None:
        """A line worth keeping. It may quote other processes, so it is text and never markup."""

    def show(self, status: Status) -> None:
        """How the run stands, several times a second."""


class Notices:
    """Topics come from the code and never from input, so there are few of them."""

    def __init__(self, audience: Audience) -> None:
        self.say = audience.say
        self._quiet_until: dict[str, float] = {}

    def once(self, topic: str, text: str) -> None:
        self.now_and_then(topic, text, math.inf)

    def now_and_then(self, topic: str, text: str, seconds: float = REPEAT_SECONDS) -> None:
        now = time.monotonic()
        if now >= self._quiet_until.get(topic, now):
            self._quiet_until[topic] = now + seconds
            self.say(text)
