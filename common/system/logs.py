"""Log messages that must not flood the display: `log.warning(text, extra=throttled("topic"))`."""

import logging
import math


def throttled(topic: str, seconds: float = 30.0) -> dict[str, object]:
    return {"topic": topic, "quiet_seconds": seconds}


def once(topic: str) -> dict[str, object]:
    return throttled(topic, math.inf)


class RepeatFilter(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self._quiet_until: dict[str, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        topic = getattr(record, "topic", None)
        if topic is None:
            return True
        self._quiet_until = {key: until for key, until in self._quiet_until.items() if until > record.created}
        is_new = topic not in self._quiet_until
        self._quiet_until.setdefault(topic, record.created + vars(record)["quiet_seconds"])
        return is_new
