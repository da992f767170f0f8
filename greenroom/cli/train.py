"""The commands that train."""

import typer

from greenroom.actor.messages import ActorConfig
from greenroom.arguments import from_flags, only_env_args, whole_number
from greenroom.cli import flags
from greenroom.common.rpc.credentials import presented
from greenroom.common.system.machine import usable_cores
from greenroom.common.system.signals import Interrupted
from greenroom.common.values import parse_assignments
from greenroom.display.live import default_display
from greenroom.launch.credentials import write_credentials
from greenroom.launch.run import MAX_LOCAL_ACTORS, Launch, launch


def train(
    env: flags.Env = None,
    algo: flags.Algo = None,
    actors: flags.Actors = None,
    steps: flags.Steps = None,
    stop_at_return: flags.StopAtReturn = None,
    seed: flags.Seed = None,
    device: flags.Device = None,
    run_dir: flags.RunDir = None,
    resume: flags.Resume = False,
    init_from: flags.InitFrom = None,
    config: flags.Config = None,
    assignments: flags.Set = None,
    bind: flags.Bind = None,
    data_port: flags.DataPort = None,
    metrics_bind: flags.MetricsBind = None,
    credentials: flags.Credentials = None,
    insecure: flags.Insecure = False,
    log_format: flags.LogFormat = "text",
) -> None:
    """Train an agent, with a learner and actors on this machine."""
    chosen = {"algo": algo, "steps": steps, "stop_at_return": stop_at_return, "seed": seed, "device": device}
    given = from_flags(config, assignments, env=env, init_from=init_from, **chosen)
    count = None if actors is None else whole_number("--actors", actors)
    _launch(
        Launch(
            given,
            actors=count,
            run_dir=run_dir,
            resume=resume,
            bind=bind,
            data_port=data_port,
            metrics_bind=metrics_bind,
            credentials=credentials,
            insecure=insecure,
        )
    )


def learner(
    env: flags.Env = None,
    algo: flags.Algo = None,
    steps: flags.Steps = None,
    stop_at_return: flags.StopAtReturn = None,
    seed: flags.Seed = None,
    device: flags.Device = None,
    run_dir: flags.RunDir = None,
    resume: flags.Resume = False,
    init_from: flags.InitFrom = None,
    config: flags.Config = None,
    assignments: flags.Set = None,
    bind: flags.Bind = "127.0.0.1:50051",
    data_port: flags.DataPort = None,
    metrics_bind: flags.MetricsBind = None,
    credentials: flags.Credentials = None,
    insecure: flags.Insecure = False,
    log_format: flags.LogFormat = "text",
    wait: flags.Wait = None,
) -> None:
    """Run a learner, which actors may join and leave at any time."""
    chosen = {"algo": algo, "steps": steps, "stop_at_return": stop_at_return, "seed": seed, "device": device}
    given = from_flags(config, assignments, env=env, init_from=init_from, **chosen)
    _launch(
        Launch(
            given,
            serve_only=True,
            patience_seconds=wait,
            run_dir=run_dir,
            resume=resume,
            bind=bind,
            data_port=data_port,
            metrics_bind=metrics_bind,
            credentials=credentials,
            insecure=insecure,
        )
    )


def actor(
    learner: flags.LearnerOption,
    processes: flags.Processes = "1",
    envs: flags.Envs = None,
    env: flags.OtherEnv = None,
    assignments: flags.EnvArgs = None,
    data_port: flags.SeenDataPort = None,
    credentials: flags.Credentials = None,
    insecure: flags.Insecure = False,
    log_format: flags.LogFormat = "text",
    wait: flags.Wait = None,
) -> None:
    """Act for a learner until its run is over."""
    env_args = only_env_args(parse_assignments(assignments or []), "actor")
    count = (
        usable_cores() if processes.lower() == "auto" else whole_number("--processes", processes, 1, MAX_LOCAL_ACTORS)
    )
    orders = ActorConfig(
        learner=learner,
        credentials=None if insecure else presented(credentials),
        patience_seconds=wait,
        data_port=None if data_port is None else whole_number("--data-port", data_port, 1, 65535),
        envs=None if envs is None else whole_number("--envs", envs, 1, 4096),
        env=env,
        env_args=env_args,
    )
    from greenroom.launch.actors import act

    with default_display():
        act(orders, count)


def credentials(folder: flags.CredentialsFolder) -> None:
    """Write the learner's, the actors' and a read-only credentials file. Those that exist are kept."""
    for path, is_new in write_credentials(folder.expanduser()).items():
        print(f"{'Wrote' if is_new else 'Kept'} {path}")


def _launch(request: Launch) -> None:
    try:
        with default_display() as display:
            signal = launch(request, display).signal
    except Interrupted as interruption:
        signal = interruption.number
    if signal is not None:
        raise typer.Exit(128 + signal)
