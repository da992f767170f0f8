"""Starting a run: the learner in this process, and its actors beside it or within it.

torch is imported inside the functions here, after the first actors have been started on their own imports.
"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from greenroom.common import run_files
from greenroom.common.addresses import Address
from greenroom.common.errors import UsageError
from greenroom.common.machine import usable_cores
from greenroom.common.signals import Interrupted, StopRequest, stop_signals
from greenroom.display import Display
from greenroom.processes import LocalActors

if TYPE_CHECKING:
    from greenroom.learner.session import Session

MAX_LOCAL_ACTORS = 1024
USEFUL_REPLAY_ACTORS = 4  # updates, not steps, are what a replay agent waits for
LATECOMER_SECONDS = 1.0


@dataclass(frozen=True)
class Launch:
    given: dict[str, Any]
    """The user's settings."""
    actors: int | None = None
    serve_only: bool = False
    """Start no actor, and wait for others to join."""
    env: str | Callable[..., Any] | None = None
    """Builds the env, if only this process can."""
    run_dir: Path | None = None
    bind: str | None = None
    data_port: int | None = None
    insecure: bool = False


class Outcome(NamedTuple):
    run_dir: Path
    signal: int | None
    """The one that interrupted the run."""


def launch(request: Launch, display: Display) -> Outcome:
    bind = _checked_bind(request)
    with stop_signals(patient=True) as stop, closing(LocalActors()) as actors, closing(display):
        if not request.serve_only and not request.given.get("deterministic"):
            actors.start(min(usable_cores(), 1 if request.actors is None else request.actors))
        from greenroom.learner.session import Session

        session = Session(request.given, display)
        count = _actor_count(request, session)
        if request.serve_only or count:
            actors.start(count)
            _serve(request, session, bind, actors, count, stop)
        else:
            _run_here(request, session, stop)
    if stop.number is not None and session.learner.job is None:
        raise Interrupted(stop.number)
    return Outcome(session.folder.path, None if session.learner.over else stop.number)


def _serve(
    request: Launch, session: "Session", bind: Address, actors: LocalActors, count: int, stop: StopRequest
) -> None:
    from greenroom.learner.server import Server

    def carry_on() -> bool:
        if session.tick() and not learner.fleet.live:
            actors.check()
        return stop.number is None

    with (
        session.running(request.run_dir, count, credits_per_actor=2) as learner,
        closing(Server(learner, bind, request.data_port or 0)) as server,
    ):
        reachable = server.address.reachable()
        session.folder.write(run_files.ADDRESS, f"{reachable}\n")
        actors.send_to(str(reachable))
        if request.serve_only or request.bind:
            session.notices.say(f"Listening on {server.address}, with data on port {server.data_port}.")
        with session.recording_failure():
            server.run(carry_on)
        if learner.over:
            server.say_farewell(LATECOMER_SECONDS if request.serve_only else 0.0)


def _run_here(request: Launch, session: "Session", stop: StopRequest) -> None:
    from greenroom.actor.worker import ActorOptions, work
    from greenroom.in_process import DirectLink

    def carry_on() -> bool:
        session.tick()
        return stop.number is None

    with session.running(request.run_dir, 0, credits_per_actor=1) as learner:
        work(DirectLink(learner, carry_on), ActorOptions(env=request.env), session.notices.say)


def _checked_bind(request: Launch) -> Address:
    if request.actors is not None and not 0 <= request.actors <= MAX_LOCAL_ACTORS:
        raise UsageError(f"--actors should be from 0 to {MAX_LOCAL_ACTORS:,}, not {request.actors}.")
    if not 0 <= (request.data_port or 0) <= 65535:
        raise UsageError(f"--data-port should be from 0 to 65535, not {request.data_port}.")
    if request.actors == 0 and (request.bind or request.data_port):
        raise UsageError("--actors 0 opens no socket. Leave out --bind and --data-port, or run `greenroom learner`.")
    bind = Address.parse(request.bind or "127.0.0.1:0")
    if not bind.is_loopback and not request.insecure:
        raise UsageError(f"Anyone who can reach {bind} could join this run. If the network is private, add --insecure.")
    return bind


def _actor_count(request: Launch, session: "Session") -> int:
    if session.plan.run.deterministic:
        if request.actors or request.serve_only or request.bind or request.data_port:
            raise UsageError("deterministic=true runs in one process, without sockets. Use `train` with --actors 0.")
        return 0
    if request.serve_only or request.actors is not None:
        return request.actors or 0
    useful = getattr(session.plan.algorithm, "rollout_envs", USEFUL_REPLAY_ACTORS)
    return max(1, min(usable_cores() - 1, useful))
