"""Keeping standard output clean to the end of a command that has run an env in this process."""

import atexit
import os
import sys
from contextlib import suppress


def redirect_output_at_exit() -> None:
    """Call it last. The env's exit handlers and destructors then print to standard error, as the env did before."""
    atexit.register(_redirect)


def _redirect() -> None:
    with suppress(OSError, AttributeError, ValueError):  # a stream is closed
        sys.stdout.flush()
        os.dup2(2, 1)
