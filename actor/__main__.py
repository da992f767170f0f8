"""An actor process. Its config comes down its stdin, and its reports go up its stdout."""

import faulthandler
import logging
import math
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from typing import Any, BinaryIO

import torch

from greenroom.actor.envs.watchdog import Watchdog
from greenroom.actor.link.network import EnvSettingsChanged, NetworkLink
from greenroom.actor.messages import ActorConfig, Report
from greenroom.actor.worker import ActorOptions, work
from greenroom.common.errors import GreenroomError, NoLearnerError, RefusedError, printable
from greenroom.common.rpc.protocol import HEARTBEAT_SECONDS, MAX_ERROR_LENGTH
from greenroom.common.system.reaper import ProcessTree, kill_trees
from greenroom.common.system.signals import Interrupted, stop_signals
from greenroom.common.system.streams import tolerate_closed_streams


class SupervisedActor(logging.Handler):
    """Runs the actor, and forwards its log messages to the supervisor."""

    def __init__(self, reports: BinaryIO, config: ActorConfig) -> None:
        super().__init__()
        self._reports = reports
        self._writing = threading.Lock()
        self._config = config
        self._watchdog = Watchdog()
        self._link = NetworkLink(config, on_first_delivery=self._report)

    def emit(self, record: logging.LogRecord) -> None:
        self._report(message=record.getMessage(), level=record.levelno)

    def run(self) -> int:
        """Returns the exit status."""
        log = logging.getLogger("greenroom")
        log.handlers = [self]
        log.propagate = False
        log.setLevel(logging.INFO)
        threading.Thread(target=self._send_heartbeats, daemon=True).start()
        try:
            with stop_signals(patient=False):
                options = ActorOptions(self._config.envs, self._config.env, self._config.env_args)
                work(self._link, options, self._watchdog)
        except Interrupted as interruption:
            return 128 + interruption.number
        except GreenroomError as error:
            self._report(error=str(error), final=True, about_env=not isinstance(error, RefusedError | NoLearnerError))
            return error.exit_status
        except EnvSettingsChanged:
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
            has_delivered=self._link.has_delivered,
            message=printable(message, 500),
            error=printable(error, MAX_ERROR_LENGTH, lines=True),
            **fields,
        )
        with self._writing, suppress(OSError):
            self._reports.write(f"{report.model_dump_json(exclude_defaults=True)}\n".encode())

    def _send_heartbeats(self) -> None:
        while True:
            if not self._watchdog.is_stuck():
                self._report()
            time.sleep(HEARTBEAT_SECONDS / 2)


def _exit_with_supervisor(pipe: BinaryIO) -> None:
    """Nothing follows the config, so this returns from its read when the supervisor is gone."""
    pipe.read()
    kill_trees([ProcessTree(os.getpid(), "", math.inf)])
    os._exit(1)


def main() -> int:
    tolerate_closed_streams()
    # The pipes are kept from the envs, which read nothing and print to standard error.
    from_supervisor = os.fdopen(os.dup(0), "rb", buffering=0)
    reports = os.fdopen(os.dup(1), "wb", buffering=0)
    line = sys.stdin.buffer.readline()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    if not line:
        return 0
    threading.Thread(target=_exit_with_supervisor, args=[from_supervisor], daemon=True).start()
    faulthandler.enable(reports, all_threads=False)
    if hasattr(faulthandler, "register") and hasattr(signal, "SIGUSR1"):  # not on Windows
        faulthandler.register(signal.SIGUSR1, reports, all_threads=False)
    torch.set_num_threads(1)  # a machine is filled with more actors, not with more threads
    return SupervisedActor(reports, ActorConfig.parse(line)).run()


if __name__ == "__main__":
    sys.exit(main())
