"""Child processes that cannot outlive their parent."""

import fcntl
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any


def child_environment() -> dict[str, str]:
    """In which another Python imports what this one can."""
    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    return os.environ | one_thread | {"PYTHONPATH": os.pathsep.join(path or "." for path in sys.path)}


class Child(subprocess.Popen[bytes]):
    """`python -m MODULE`, in a process group of its own that keeps Ctrl-C away and gathers whatever it starts.

    The kernel ends the group when this process dies, which works whatever the child is stuck in.
    """

    def __init__(self, module: str, argument: object, pass_fds: Sequence[int] = (), **options: Any) -> None:
        lifeline, self._lifeline = os.pipe()
        with os.fdopen(lifeline, "rb"):
            super().__init__(
                [sys.executable, "-P", "-m", module, str(argument)],
                stdin=subprocess.DEVNULL,
                pass_fds=[*pass_fds, lifeline],
                env=child_environment(),
                process_group=None if options.get("start_new_session") else 0,
                **options,
            )
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -self.pid)
            if hasattr(fcntl, "F_SETSIG"):
                fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def end_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self.wait()
        os.close(self._lifeline)
