"""The `greenroom` command."""

import os
import sys
from importlib.metadata import version
from typing import Annotated, NoReturn

import typer

from greenroom.cli import inspect, policies, train
from greenroom.common.errors import GreenroomError, UsageError
from greenroom.common.system.signals import stop_signals
from greenroom.common.system.streams import tolerate_closed_streams
from greenroom.display.live import as_text, json_line, logs_are_json

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    *(train.train, train.learner, train.actor, train.credentials),
    *(inspect.check, inspect.settings, inspect.status, inspect.plot),
    *(policies.evaluate, policies.export, policies.pull),
):
    app.command()(command)


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context, show_version: Annotated[bool, typer.Option("--version", help="Print it.")] = False
) -> None:
    """Distributed reinforcement learning: CPU actors, one learner. Try: greenroom train CartPole-v1"""
    if show_version or context.invoked_subcommand is None:
        print(f"greenroom {version('greenroom')}" if show_version else context.get_help())
        raise typer.Exit


def main() -> NoReturn:
    """Exit with 0 when done, 2 for wrong input, 1 for a failed run, and 128 plus the signal when interrupted."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    tolerate_closed_streams()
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
    print(json_line(text, "error") if logs_are_json() else f"greenroom: {as_text(text)}", file=sys.stderr)
    sys.exit(status)
