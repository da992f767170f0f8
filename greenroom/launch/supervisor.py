"""Actor processes on this machine, which are started again when they die or hang."""

import logging
import secrets
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from greenroom.actor.messages import ActorConfig, Report
from greenroom.common.errors import GreenroomError, MalformedError, RunError, UsageError, printable
from greenroom.common.system.children import Child
from greenroom.common.system.logs import throttled

log = logging.getLogger(__name__)

STOP_SECONDS = 5.0
REPEAT_SECONDS = 5.0
STARTUP_SECONDS = 600.0  # for imports, from a slow shared disk too
LIVES_WITHOUT_DELIVERY = 3
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.25, 30.0
HEALTHY_SECONDS = 10.0
"""After a life this long, the pause before a restart is short again."""


class ActorProcess:
    """One life."""

    def __init__(self) -> None:
        self.actor_id, self.born_at, self.report = secrets.token_hex(8), time.monotonic(), Report()
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = Child("greenroom.actor", theirs.fileno(), [theirs.fileno()], start_new_session=True)
        self._unread, self._stack, self._asked = b"", "", False
        self._silent_seconds, self._looked_at, self._has_hung = 0.0, time.monotonic(), False

    def order(self, orders: ActorConfig) -> None:
        with suppress(OSError):
            self._socket.sendall(
                f"{orders.model_copy(update={'actor_id': self.actor_id}).model_dump_json()}\n".encode()
            )

    def look(self, log_level: int) -> int | None:
        """Read its reports, and kill it if it has hung. Returns its exit status once it has one."""
        status, now = self._process.poll(), time.monotonic()
        self._silent_seconds += min(now - self._looked_at, 1.0)  # or it would hang whenever this process was paused
        self._looked_at = now
        self._read(log_level)
        if self._has_hung:
            self._process.kill()
        elif self._silent_seconds > (self.report.env_timeout_seconds or STARTUP_SECONDS) + 0.5:
            self._has_hung = True
            self._process.send_signal(signal.SIGUSR1)  # it writes its stack before the next look
        return status

    def story(self) -> str:
        """Why it ended."""
        status = self._process.returncode
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        if self._has_hung:
            how = f"hung for more than env_timeout_seconds ({self.report.env_timeout_seconds or STARTUP_SECONDS:g})"
        return self.report.error or f"An actor's process {how}.\n{self._stack}".strip()

    def ask_to_stop(self) -> None:
        if not self._asked:  # a second signal would cut its flush short
            self._asked = True
            self._process.terminate()
            self._process.send_signal(signal.SIGCONT)

    def close(self, deadline: float = 0.0) -> None:
        """Leave nothing of it or of its envs behind."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(max(0, deadline - time.monotonic()))
        self._process.end_group()
        self._socket.close()

    def _read(self, log_level: int) -> None:
        with suppress(OSError):
            while received := self._socket.recv(1 << 16, socket.MSG_DONTWAIT):
                self._unread += received
        *lines, self._unread = self._unread.split(b"\n")
        for line in lines:
            try:
                report = Report.parse(line)
            except MalformedError:
                self._stack = printable(f"{self._stack}{line.decode(errors='replace')}\n", 4000, lines=True)
                continue
            self._silent_seconds = 0.0
            if not (self.report.error or self.report.run_over):  # which are its last words
                self.report = report
            if report.message and report.level >= log_level:  # processes that wait together all say so
                log.log(report.level, report.message, extra=throttled(report.message, REPEAT_SECONDS))


class Death(NamedTuple):
    actor_id: str
    error: GreenroomError
    about_env: bool
    final: bool
    """It will not be started again."""


@dataclass
class _Place:
    process: ActorProcess | None
    restart_at: float | None = None
    pause_seconds: float = FIRST_PAUSE_SECONDS
    barren_lives: int = 0


class Supervisor:
    """Actors can be started before they get their orders, so that their imports overlap the learner's."""

    def __init__(self, log_level: int = logging.INFO) -> None:
        self._log_level = log_level
        self._places: list[_Place] = []
        self._orders: ActorConfig | None = None

    @property
    def is_idle(self) -> bool:
        return all(place.process is None and place.restart_at is None for place in self._places)

    def start(self, count: int) -> None:
        """Start as many more as make `count`."""
        self._places += [_Place(ActorProcess()) for _ in range(count - len(self._places))]

    def order(self, orders: ActorConfig) -> None:
        self._orders = orders
        for place in self._places:
            assert place.process is not None
            place.process.order(orders)

    def look(self, on_death: Callable[[Death], None]) -> None:
        """Call it a few times a second."""
        for place in self._places:
            process, now = place.process, time.monotonic()
            if place.restart_at is not None and now >= place.restart_at and self._orders is not None:
                place.process, place.restart_at = ActorProcess(), None
                place.process.order(self._orders)
            if process is None or (status := process.look(self._log_level)) is None:
                continue
            process.close()
            place.process, report = None, process.report
            if report.run_over:
                continue
            place.barren_lives = 0 if report.has_delivered else place.barren_lives + 1
            final = report.final or place.barren_lives >= LIVES_WITHOUT_DELIVERY
            if not final:
                short = FIRST_PAUSE_SECONDS if now - process.born_at > HEALTHY_SECONDS else place.pause_seconds
                place.restart_at, place.pause_seconds = now + short, min(2 * short, LONGEST_PAUSE_SECONDS)
            is_usage = report.final and status == UsageError.exit_status
            error = (UsageError if is_usage else RunError)(process.story())
            on_death(Death(process.actor_id, error, report.about_env, final))

    def ask_to_stop(self) -> None:
        for place in self._places:
            if place.process is not None:
                place.process.ask_to_stop()

    def close(self) -> None:
        """Each gets a moment to flush."""
        self.ask_to_stop()
        places, self._places, deadline = self._places, [], time.monotonic() + STOP_SECONDS
        for place in places:
            if place.process is not None:
                place.process.close(deadline)
