"""A heartbeat file for a container's health check, which then needs no port, credentials or Python of its own."""

import os
import time
from contextlib import suppress
from pathlib import Path

VARIABLE = "GREENROOM_HEALTH_FILE"
BEAT_SECONDS = 1.0


class HealthFile:
    """Call it from a main loop. It touches the file that the environment names, if it names one."""

    def __init__(self) -> None:
        self._path = os.environ.get(VARIABLE)
        self._due = 0.0

    def __call__(self) -> None:
        if self._path and time.monotonic() >= self._due:
            self._due = time.monotonic() + BEAT_SECONDS
            with suppress(OSError):  # the health check will fail instead
                Path(self._path).touch()
