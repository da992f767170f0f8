"""Showing a run's progress: a live panel on a terminal, and plain lines elsewhere."""

import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from greenroom.common.errors import printable

if TYPE_CHECKING:
    from greenroom.proto.control_pb2 import Status

LINE_SECONDS = 5.0
ENDINGS = ("finished", "interrupted", "failed")
BUSY = 0.8


class Display:
    """It shows nothing."""

    def say(self, text: str) -> None:
        pass

    def show(self, status: "Status") -> None:
        pass

    def close(self) -> None:
        pass


class PlainDisplay(Display):
    def __init__(self) -> None:
        self._next_line_at = time.monotonic() + LINE_SECONDS

    def say(self, text: str) -> None:
        with suppress(OSError):  # a closed pipe is no reason to lose a run
            encoding = sys.stdout.encoding or "utf-8"
            print(text.encode(encoding, "replace").decode(encoding), flush=True)

    def show(self, status: "Status") -> None:
        if status.status in ENDINGS:
            self.say(ending(status))
        elif status.status == "training" and time.monotonic() >= self._next_line_at:
            self._next_line_at = time.monotonic() + LINE_SECONDS
            self.say(" | ".join([position(status), returns(status), rates(status)]))


class LiveDisplay(PlainDisplay):
    def __init__(self) -> None:
        from rich.live import Live

        self._live = Live(auto_refresh=False, transient=True, redirect_stderr=False)

    def say(self, text: str) -> None:
        with suppress(OSError):
            self._live.console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def show(self, status: "Status") -> None:
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.text import Text

        if status.status in ENDINGS:
            self.close()
            self.say(ending(status))
        elif status.total_steps:
            bar = ProgressBar(status.total_steps, status.env_steps, width=60)
            lines = "\n".join([position(status), returns(status), rates(status), bottleneck(status)])
            with suppress(OSError):
                self._live.start()
                self._live.update(Group(Text(lines), bar), refresh=True)

    def close(self) -> None:
        with suppress(OSError):
            self._live.stop()


def default_display() -> Display:
    return LiveDisplay() if sys.stdout.isatty() else PlainDisplay()


def position(status: "Status") -> str:
    left = (status.total_steps - status.env_steps) / status.steps_per_second if status.steps_per_second else 0
    text = f"{status.env_steps:,} of {status.total_steps:,} steps, {status.updates:,} updates"
    if status.catch_up_updates:
        return f"{text}, catching up on {status.catch_up_updates:,} more"
    return f"{text}, {duration(left)} left" if left > 0 else text


def returns(status: "Status") -> str:
    parts = [f"return {_score(status.train_return)}" if status.HasField("train_return") else "no episode has ended yet"]
    if status.HasField("eval_return"):
        parts.append(f"evaluation {_score(status.eval_return)} (best {_score(status.best_return)})")
    return ", ".join(parts)


def rates(status: "Status") -> str:
    return (
        f"{status.steps_per_second:,.0f} steps/s, {status.updates_per_second:,.0f} updates/s, "
        f"policy lag {status.policy_lag:.1f} updates, learner {status.busy:.0%} busy"
    )


def bottleneck(status: "Status") -> str:
    actors = f"{len(status.actors)} actor{'' if len(status.actors) == 1 else 's'}"
    if status.busy >= BUSY:
        return f"{actors}, waiting for the learner: more would not help"
    if any(actor.activity == "waiting" for actor in status.actors):
        return f"{actors}, taking turns with the learner"
    return f"{actors}, for whom the learner waits: more would help, given the cores"


def ending(status: "Status") -> str:
    text = f"{status.status.capitalize()} after {status.env_steps:,} steps, {status.updates:,} updates"
    text += f" and {duration(status.seconds)}."
    if status.HasField("eval_return"):
        text += f" Evaluation: last {_score(status.eval_return)}, best {_score(status.best_return)}."
    return text


def status_report(status: "Status") -> str:
    """What `greenroom status` prints."""
    lines = [f"{status.status}: {status.algo or 'a run'} on {status.env}, on {status.device} (run {status.run_id})"]
    if status.total_steps:
        lines += [position(status), returns(status), rates(status)]
        lines += [f"policy version {status.policy_version:,}, {status.replay_size:,} steps stored"]
        lines += [f"{status.refused_chunks:,} chunks refused, {status.dropped_steps:,} steps dropped as stale"]
    lines += [bottleneck(status) if status.actors else "no actor has joined"]
    lines += [f"  {x.name}: {x.envs} envs, {x.env_steps:,} steps, {x.activity}" for x in status.actors]
    return "\n".join(printable(line, 500) for line in lines)


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def _score(value: float) -> str:
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"
