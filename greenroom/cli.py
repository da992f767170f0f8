"""The `greenroom` command. Each subcommand imports what it needs, so that `--help` loads no torch."""

import json
import os
import sys
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from greenroom import flags
from greenroom.actor.orders import Orders
from greenroom.common.credentials import presented
from greenroom.common.errors import GreenroomError, RunError, UsageError
from greenroom.common.signals import Interrupted, stop_signals
from greenroom.common.values import parse_assignments
from greenroom.display import PlainDisplay, default_display, status_report
from greenroom.given import gather, only_env_args, whole_number
from greenroom.issuing import write_credentials
from greenroom.launcher import Launch, launch

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context, show_version: Annotated[bool, typer.Option("--version", help="Print it.")] = False
) -> None:
    """Distributed reinforcement learning: CPU actors, one learner. Try: greenroom train CartPole-v1"""
    if show_version or context.invoked_subcommand is None:
        print(f"greenroom {version('greenroom')}" if show_version else context.get_help())
        raise typer.Exit


@app.command()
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
    config: flags.Config = None,
    assignments: flags.Set = None,
    bind: flags.Bind = None,
    data_port: flags.DataPort = None,
    credentials: flags.Credentials = None,
    insecure: flags.Insecure = False,
) -> None:
    """Train an agent, with a learner and actors on this machine."""
    given = _given(
        config, assignments, env=env, algo=algo, steps=steps, stop_at_return=stop_at_return, seed=seed, device=device
    )
    count = None if actors is None else whole_number("--actors", actors)
    _launch(
        Launch(
            given,
            actors=count,
            run_dir=run_dir,
            resume=resume,
            bind=bind,
            data_port=data_port,
            credentials=credentials,
            insecure=insecure,
        )
    )


@app.command()
def learner(
    env: flags.Env = None,
    algo: flags.Algo = None,
    steps: flags.Steps = None,
    stop_at_return: flags.StopAtReturn = None,
    seed: flags.Seed = None,
    device: flags.Device = None,
    run_dir: flags.RunDir = None,
    resume: flags.Resume = False,
    config: flags.Config = None,
    assignments: flags.Set = None,
    bind: flags.Bind = "127.0.0.1:50051",
    data_port: flags.DataPort = None,
    credentials: flags.Credentials = None,
    insecure: flags.Insecure = False,
    wait: flags.Wait = None,
) -> None:
    """Run a learner, which actors may join and leave at any time."""
    given = _given(
        config, assignments, env=env, algo=algo, steps=steps, stop_at_return=stop_at_return, seed=seed, device=device
    )
    _launch(
        Launch(
            given,
            serve_only=True,
            patience_seconds=wait,
            run_dir=run_dir,
            resume=resume,
            bind=bind,
            data_port=data_port,
            credentials=credentials,
            insecure=insecure,
        )
    )


@app.command()
def actor(
    learner: flags.LearnerOption,
    envs: flags.Envs = None,
    env: flags.OtherEnv = None,
    assignments: flags.EnvArgs = None,
    credentials: flags.Credentials = None,
    insecure: flags.Insecure = False,
    wait: flags.Wait = None,
) -> None:
    """Act for a learner until its run is over."""
    env_args = only_env_args(parse_assignments(assignments or []), "actor")
    count = None if envs is None else whole_number("--envs", envs, 1, 4096)
    shown = None if insecure else presented(credentials)
    from greenroom.lone_actor import act

    say = PlainDisplay().say
    act(Orders(learner=learner, credentials=shown, patience_seconds=wait, envs=count, env=env, env_args=env_args), say)
    say("The run is over.")


@app.command()
def status(learner: flags.Learner, credentials: flags.Credentials = None, as_json: flags.Json = False) -> None:
    """Show how a live run stands."""
    from greenroom.common.addresses import find_learner
    from greenroom.common.client import Client, as_plain_data

    address = find_learner(learner)
    if address is None and not Path(learner).expanduser().is_dir():
        raise UsageError(f"{learner!r} is neither HOST:PORT nor a run folder.")
    if address is None:
        raise RunError(f"No learner is running in {learner}. If its run has ended, see summary.json there.")
    with Client.find(learner, presented(credentials)) as client:
        answer = client.status()
    print(json.dumps(as_plain_data(answer)) if as_json else status_report(answer))


@app.command()
def evaluate(
    source: flags.Source,
    which: flags.Which = "best",
    episodes: flags.Episodes = "20",
    seed: flags.EpisodeSeed = "0",
    env: flags.OtherEnv = None,
    assignments: flags.EnvArgs = None,
    allow_imports: flags.AllowImports = False,
    credentials: flags.Credentials = None,
    as_json: flags.Json = False,
) -> None:
    """Play greedy episodes with a trained policy, and report their returns."""
    env_args = only_env_args(parse_assignments(assignments or []), "evaluate")
    import torch

    from greenroom import api

    torch.set_num_threads(1)
    policy = api.load(source, which.lower(), allow_imports=allow_imports, credentials=credentials)
    count, first_seed = whole_number("--episodes", episodes, 1), whole_number("--seed", seed)
    scores = api.evaluate(policy, env, episodes=count, seed=first_seed, env_args=env_args)
    if as_json:
        print(json.dumps(asdict(scores)))
    else:
        capped = f", {scores.capped} of them cut off" if scores.capped else ""
        capped += f", leaving out {scores.faults} with NaN or infinity" if scores.faults else ""
        print(
            f"Mean return {scores.mean_return:.6g} ± {scores.std_return:.3g} over {scores.episodes} episodes{capped}."
        )


@app.command("credentials")
def make_credentials(folder: flags.CredentialsFolder) -> None:
    """Write the learner's, the actors' and a read-only credentials file. Those that exist are kept."""
    for path, is_new in write_credentials(folder.expanduser()).items():
        print(f"{'Wrote' if is_new else 'Kept'} {path}")


def _given(config: Path | None, assignments: list[str] | None, **options: str | None) -> dict[str, Any]:
    return gather(config, parse_assignments(assignments or []), {k: x for k, x in options.items() if x is not None})


def _launch(request: Launch) -> None:
    try:
        signal = launch(request, default_display()).signal
    except Interrupted as interruption:
        signal = interruption.number
    if signal is not None:
        raise typer.Exit(128 + signal)


def main() -> NoReturn:
    """Exit with 0 when done, 2 for wrong input, 1 for a failed run, and 128 plus the signal when interrupted."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    with stop_signals(patient=False) as stop:
        try:
            status = app(standalone_mode=False, prog_name="greenroom")
        except GreenroomError as error:
            _fail(str(error), error.exit_status)
        except typer.TyperException as error:
            _fail(f"{error.format_message()} See greenroom --help.", UsageError.exit_status)
        except (KeyboardInterrupt, typer.Abort):
            status = 130
    sys.exit(128 + stop.number if stop.number else status)


def _fail(text: str, status: int) -> NoReturn:
    print(f"greenroom: {text}", file=sys.stderr)
    sys.exit(status)
