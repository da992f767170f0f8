"""`greenroom actor`: supervised actor processes, for a learner somewhere else."""

import logging
import threading
import time
from concurrent.futures import Future
from contextlib import closing, suppress

from greenroom.actor.messages import ActorConfig
from greenroom.common.errors import GreenroomError, RunError, UsageError, printable
from greenroom.common.rpc.client import Client, call_until_answered
from greenroom.common.rpc.protocol import MAX_ERROR_LENGTH
from greenroom.common.system.logs import throttled
from greenroom.launch.health import HealthFile
from greenroom.launch.supervisor import Death, Supervisor
from greenroom.proto import control_pb2 as control

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
FINAL_CALL_SECONDS = 1.0


def act(config: ActorConfig, processes: int) -> None:
    """Return when the run has finished. This process waits for that itself, since an actor may be busy in its env."""
    ending: Future[control.Status] = Future()
    threading.Thread(target=_wait_for_end, args=(config, ending), daemon=True).start()
    health_file = HealthFile()

    def on_death(death: Death) -> None:
        actor_id, error, about_env, final = death
        bad_input = isinstance(error, UsageError)
        is_own_mistake = bad_input and (config.env or config.env_args)  # such as a wrong --env, which is not the run's
        run_error = str(error) if final and about_env and not is_own_mistake else ""
        leaving = control.LeaveRequest(actor_id=actor_id, error=run_error, bad_input=bad_input, died=True)
        with suppress(GreenroomError), Client.find(config.learner, config.credentials) as client:
            client.call(client.actors.Leave, leaving, FINAL_CALL_SECONDS)
        if final and supervisor.is_idle:
            raise error
        text = f"{error}\n{'Going on without it.' if final else 'Starting it again.'}"
        log.warning(text, extra=throttled(text, 5.0))

    with closing(Supervisor()) as supervisor:
        supervisor.start(processes)
        supervisor.configure(config)
        while not supervisor.is_idle and not ending.done():
            supervisor.poll(on_death)
            health_file()
            time.sleep(POLL_SECONDS)
    with suppress(TimeoutError):
        if (status := ending.result(FINAL_CALL_SECONDS)).status == "failed":
            kind = UsageError if status.bad_input else RunError
            raise kind(f"The run has failed. {printable(status.error, MAX_ERROR_LENGTH, lines=True)}")
    log.info("The run is over.")


def _wait_for_end(config: ActorConfig, ending: Future[control.Status]) -> None:
    def wait(client: Client) -> control.Status:
        status: control.Status = client.call(client.run.WaitForEnd, control.StatusRequest(), None)
        return status

    try:
        client, status = call_until_answered(config.learner, config.credentials, wait, None)
    except UsageError as error:
        ending.set_exception(error)
    else:
        client.close()
        ending.set_result(status)
