"""The display of `quiet=True`."""

import logging
import warnings

from greenroom.display.live import Display


class QuietDisplay(Display):
    """Shows no progress. A warning may mean that the run is learning the wrong thing, so it becomes a Python one."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            warnings.warn(record.getMessage().removeprefix("Warning: "), RuntimeWarning, stacklevel=1)
