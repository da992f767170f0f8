"""An actor process. It gets its orders and reports over its supervisor's socket."""

import faulthandler
import logging
import signal
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from typing import Any

import torch

from greenroom.actor.envs.watchdog import Watchdog
from greenroom.actor.link.network import NetworkLink, Outdated
from greenroom.actor.messages import ActorConfig, Report
from greenroom.actor.worker import ActorOptions, work
from greenroom.common.errors import GreenroomError, NoLearnerError, RefusedError, printable
from greenroom.common.rpc.protocol import HEARTBEAT_SECONDS, MAX_ERROR_LENGTH
from greenroom.common.system.signals import Interrupted, stop_signals


class Supervised(logging.Handler):
    """Runs the actor, and forwards its log messages to the supervisor."""

    def __init__(self, supervisor: socket.socket, orders: ActorConfig) -> None:
        super().__init__()
        self._supervisor, self._orders, self._watchdog = supervisor, orders, Watchdog()
        self._link = NetworkLink(orders)

    def emit(self, record: logging.LogRecord) -> None:
        self._report(message=record.getMessage(), level=record.levelno)

    def run(self) -> int:
        """Returns the exit status."""
        orders, log = self._orders, logging.getLogger("greenroom")
        log.handlers, log.propagate = [self], False
        log.setLevel(logging.INFO)
        threading.Thread(target=self._pulse, daemon=True).start()
        try:
            with stop_signals(patient=False):
                options = ActorOptions(orders.envs, orders.env, orders.env_args)
                work(self._link, options, self._watchdog)
        except Interrupted as interruption:
            return 128 + interruption.number
        except GreenroomError as error:
            self._report(error=str(error), final=True, about_env=not isinstance(error, RefusedError | NoLearnerError))
            return error.exit_status
        except Outdated:
            self._report(error="The learner has resumed with other settings for its envs.", about_env=False)
            return 1
        except (Exception, SystemExit):
            self._report(error=f"The env failed.\n{traceback.format_exc().strip()}")
            return 1
        finally:
            self._link.leave()
        self._report(run_over=True)
        return 0

    def _report(self, message: str = "", error: str = "", **fields: Any) -> None:
        report = Report(
            env_timeout_seconds=self._watchdog.timeout_seconds,
            has_delivered=self._link.acknowledged > 0,
            message=printable(message, 500),
            error=printable(error, MAX_ERROR_LENGTH, lines=True),
            **fields,
        )
        with suppress(OSError):
            self._supervisor.sendall(f"{report.model_dump_json(exclude_defaults=True)}\n".encode())

    def _pulse(self) -> None:
        while True:
            if not self._watchdog.is_stuck():
                self._report()
            time.sleep(HEARTBEAT_SECONDS / 2)


def main() -> int:
    supervisor = socket.socket(fileno=int(sys.argv.pop()))
    supervisor.set_inheritable(False)
    faulthandler.enable(supervisor.fileno(), all_threads=False)
    faulthandler.register(signal.SIGUSR1, supervisor.fileno(), all_threads=False)
    torch.set_num_threads(1)  # a machine is filled with more actors, not with more threads
    line = supervisor.makefile("rb").readline()
    return Supervised(supervisor, ActorConfig.parse(line)).run() if line else 0


if __name__ == "__main__":
    sys.exit(main())
