import io
import logging

import pytest
from rich.console import Console

from greenroom.display.live import LiveDisplay, PlainDisplay
from greenroom.display.panel import panel, sparkline
from greenroom.display.text import bottleneck, position, returns
from greenroom.proto.control_pb2 import ActorStatus, Point, Status


def drawn(status, width=80):
    console = Console(file=io.StringIO(), width=width)
    console.print(panel(status, console))
    return console.file.getvalue()


def test_the_time_left_follows_from_the_rate():
    status = Status(env_steps=1000, total_steps=10_000, updates=5, steps_per_second=100)
    assert position(status) == "1,000 of 10,000 steps, 5 updates, 1 min 30 s left"


def test_it_says_when_no_episode_has_ended_yet():
    assert returns(Status()) == "no episode has ended yet"
    assert returns(Status(train_return=0, eval_return=-150.26, best_return=3)) == "return 0, evaluation -150.3 (best 3)"


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ({"busy": 0.95}, "would help little"),
        ({"short_of_data": True}, "would help"),
        ({"useful_actors": 1}, "only 1"),
        ({"short_of_data": True, "actor_time": {"evaluation": 0.9}}, "eval_max_steps"),
    ],
)
def test_it_says_which_side_is_waiting(fields, advice):
    assert advice in bottleneck(Status(actors=[ActorStatus()], **fields))


@pytest.mark.parametrize("display", [PlainDisplay, LiveDisplay])
def test_text_is_never_taken_for_markup(display, capsys):
    with display():
        logging.getLogger("greenroom.test").info("[bold red]x[/] :smile: [/nothing]")
    assert capsys.readouterr().out == "[bold red]x[/] :smile: [/nothing]\n"


def test_a_name_cannot_carry_terminal_escapes_or_markup():
    assert "?[2J[/x]" in drawn(Status(actors=[ActorStatus(name="\x1b[2J[/x]")]))


def test_a_curve_is_drawn_against_steps():
    points = [Point(env_steps=steps, mean_return=x) for steps, x in ((10, -7), (20, -3), (80, 0))]
    assert sparkline(points, 80, 8) == "▁▅██████"


@pytest.mark.parametrize("width", [20, 80, 200])
def test_a_large_run_fits_and_lists_the_actors_in_trouble(width):
    actors = [ActorStatus(name=f"node-{n}/123456", envs=64, env_steps=10**9, activity="evaluating") for n in range(99)]
    actors[70].silent_seconds = 3
    status = Status(env_steps=10**10, total_steps=10**11, train_return=-1e6, episodes=10**8, actors=actors)
    lines = drawn(status, width).splitlines()
    assert max(map(len, lines)) <= width
    if width >= 80:
        assert len(lines) < 20
        assert any("node-70/" in line and "silent for 3 s" in line for line in lines)
        assert "…" not in "".join(lines)
