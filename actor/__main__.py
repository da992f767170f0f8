"""An actor that a launcher has started. It reads the learner's address from stdin, and ends when stdin does."""

import os
import signal
import sys
import threading
import time

from greenroom.actor.process import run_actor
from greenroom.actor.worker import ActorOptions
from greenroom.common.errors import GreenroomError
from greenroom.common.signals import Interrupted, stop_signals

ORPHAN_SECONDS = 3.0


def _end_with_launcher(pipe: int) -> None:
    os.read(pipe, 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(ORPHAN_SECONDS)
    os.killpg(os.getpid(), signal.SIGKILL)  # the launcher made this process the leader of its own group


def main() -> int:
    learner = sys.stdin.readline().strip()
    if not learner:
        return 0
    threading.Thread(target=_end_with_launcher, args=(os.dup(0),), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        with stop_signals(patient=False):
            run_actor(learner, ActorOptions(), lambda text: None)
    except GreenroomError as error:  # the learner has been told, and it tells the user
        return error.exit_status
    except Interrupted as interruption:
        return 128 + interruption.number
    return 0


sys.exit(main())
