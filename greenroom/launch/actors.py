"""`greenroom actor`: supervised actor processes, for a learner somewhere else."""

import logging
import threading
import time
from concurrent.futures import Future
from contextlib import closing, suppress

from greenroom.actor.messages import ActorConfig
from greenroom.common.errors import GreenroomError, RunError, UsageError, printable
from greenroom.common.rpc.client import Client, insist
from greenroom.common.rpc.protocol import MAX_ERROR_LENGTH
from greenroom.common.system.logs import throttled
from greenroom.launch.health import HealthFile
from greenroom.launch.supervisor import Death, Supervisor
from greenroom.proto import control_pb2 as control

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.1
LAST_WORD_SECONDS = 1.0


def act(orders: ActorConfig, processes: int) -> None:
    """Return when the run has finished. An actor's process may be building an env then, so this one listens too."""
    ending: Future[control.Status] = Future()
    threading.Thread(target=_wait_for_end, args=(orders, ending), daemon=True).start()
    pulse = HealthFile()

    def on_death(death: Death) -> None:
        actor_id, error, about_env, final = death
        bad_input = isinstance(error, UsageError)
        is_news = final and about_env and not (bad_input and (orders.env or orders.env_args))  # or it is its own
        leaving = control.LeaveRequest(actor_id=actor_id, error=str(error) if is_news else "", bad_input=bad_input)
        leaving.died = True
        with suppress(GreenroomError), Client.find(orders.learner, orders.credentials) as client:
            client.call(client.actors.Leave, leaving, LAST_WORD_SECONDS)
        if final and supervisor.is_idle:
            raise error
        text = f"{error}\n{'Going on without it.' if final else 'Starting it again.'}"
        log.warning(text, extra=throttled(text, 5.0))

    with closing(Supervisor()) as supervisor:
        supervisor.start(processes)
        supervisor.order(orders)
        while not supervisor.is_idle and not ending.done():
            supervisor.look(on_death)
            pulse()
            time.sleep(LOOK_SECONDS)
    with suppress(TimeoutError):
        if (status := ending.result(LAST_WORD_SECONDS)).status == "failed":
            kind = UsageError if status.bad_input else RunError
            raise kind(f"The run has failed. {printable(status.error, MAX_ERROR_LENGTH, lines=True)}")
    log.info("The run is over.")


def _wait_for_end(orders: ActorConfig, ending: Future[control.Status]) -> None:
    def wait(client: Client) -> control.Status:
        status: control.Status = client.call(client.run.WaitForEnd, control.StatusRequest(), None)
        return status

    try:
        client, status = insist(orders.learner, orders.credentials, wait, None)
    except UsageError as error:
        ending.set_exception(error)
    else:
        client.close()
        ending.set_result(status)
