"""The commands that inspect an env, an algorithm or a run."""

import json
import shutil
import textwrap

from greenroom.arguments import from_flags
from greenroom.cli import flags
from greenroom.common.errors import UsageError
from greenroom.display.live import Display, default_display, echo


def check(
    env: flags.Env = None,
    algo: flags.Algo = None,
    config: flags.Config = None,
    assignments: flags.Set = None,
    wrappers: flags.Wrappers = None,
) -> None:
    """Test an env, and report its spaces, problems, speed, usable algorithms and replay memory."""
    given = from_flags(config, assignments, env=env, algo=algo, wrappers=wrappers)
    if not given.get("env"):
        raise UsageError("Name an env, as in: greenroom check CartPole-v1")
    from greenroom.cli.check import check_env

    check_env(given)


def settings(algo: flags.AlgoArgument, env: flags.PresetEnv = None) -> None:
    """List an algorithm's settings, with their defaults and meanings."""
    from greenroom.learner.config.descriptions import meaning
    from greenroom.learner.config.resolve import resolve

    plan = resolve({"env": env or "any", "algo": algo, "seed": 0})
    lines = []
    width = min(shutil.get_terminal_size().columns, 120)
    for title, values in ((f"{plan.run.algo}:", plan.algorithm), ("Every run:", plan.run)):
        lines += ["", title]
        for key, value in values.model_dump(mode="json").items():
            shown = "" if key in ("env", "algo", "seed") or value in (None, {}) else f" = {json.dumps(value)}"
            lines += [f"  {key}{shown}"]
            lines += textwrap.wrap(meaning(type(values), key), width, initial_indent=" " * 6, subsequent_indent=" " * 6)
    echo("\n".join(lines[1:]))


def status(
    learner: flags.Learner,
    watch: flags.WatchStatus = False,
    credentials: flags.Credentials = None,
    as_json: flags.Json = False,
) -> None:
    """Show the status of a live run."""
    from rich.console import Console

    from greenroom.cli.status import statuses
    from greenroom.common.rpc.client import as_plain_data
    from greenroom.display.panel import panel

    with Display() if as_json else default_display(0) as display:
        for answer in statuses(learner, credentials):
            if as_json:
                print(json.dumps(as_plain_data(answer)), flush=True)
            elif watch:
                display.show(answer)
            else:
                console = Console()
                console.print(panel(answer, console, all_actors=True))
            if not watch:
                return


def plot(folders: flags.RunFolders, out: flags.PlotOut, x: flags.PlotX = "steps", y: flags.PlotY = None) -> None:
    """Draw learning curves, grouping runs that differ only in their seed."""
    from greenroom.display import plots

    plots.plot(folders, out, x.lower(), y and y.lower())
