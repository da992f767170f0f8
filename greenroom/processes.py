"""The actor processes that `train` starts on this machine."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

from greenroom.common.errors import RunError

STOP_SECONDS = 3.0


class LocalActors:
    """They can be started before the learner listens, so that their imports overlap its own."""

    def __init__(self) -> None:
        self._processes: list[subprocess.Popen[bytes]] = []

    def start(self, count: int) -> None:
        """Start as many more as make `count`."""
        one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
        environment = os.environ | one_thread | {"PYTHONPATH": os.pathsep.join(path or "." for path in sys.path)}
        command = [sys.executable, "-P", "-m", "greenroom.actor"]
        while len(self._processes) < count:
            # A session of its own keeps Ctrl-C for the launcher, and gathers whatever the envs start.
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, env=environment, bufsize=0, start_new_session=True
            )
            self._processes.append(process)

    def send_to(self, learner: str) -> None:
        for process in self._processes:
            assert process.stdin is not None
            with suppress(BrokenPipeError):
                process.stdin.write(f"{learner}\n".encode())

    def check(self) -> None:
        """Raise if none is left."""
        if self._processes and all(process.poll() is not None for process in self._processes):
            status = self._processes[-1].returncode
            how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            raise RunError(f"No actor is left: the last one {how}. Try the env with --actors 0 to see why.")

    def close(self) -> None:
        """Ask them to stop, and leave nothing of them or their envs behind."""
        for process in self._processes:
            process.terminate()
        deadline = time.monotonic() + STOP_SECONDS
        for process in self._processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(0, deadline - time.monotonic()))
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
        self._processes = []
