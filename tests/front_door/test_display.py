import pytest

from greenroom.display import LiveDisplay, PlainDisplay, bottleneck, position, returns, status_report
from greenroom.proto.control_pb2 import ActorStatus, Status


def test_the_time_left_follows_from_the_rate():
    status = Status(env_steps=1000, total_steps=10_000, updates=5, steps_per_second=100)
    assert position(status) == "1,000 of 10,000 steps, 5 updates, 1 min 30 s left"


def test_it_says_when_no_episode_has_ended_yet():
    assert returns(Status()) == "no episode has ended yet"
    assert returns(Status(train_return=0, eval_return=-150.26, best_return=3)) == "return 0, evaluation -150.3 (best 3)"


@pytest.mark.parametrize(("busy", "advice"), [(0.95, "more would not help"), (0.2, "more would help")])
def test_it_says_which_side_is_waiting(busy, advice):
    assert advice in bottleneck(Status(busy=busy, actors=[ActorStatus(activity="collecting")]))


@pytest.mark.parametrize("display", [PlainDisplay, LiveDisplay])
def test_text_is_never_taken_for_markup(display, capsys):
    display().say("[bold red]x[/] :smile: [/nothing]")
    assert capsys.readouterr().out == "[bold red]x[/] :smile: [/nothing]\n"


def test_a_name_cannot_carry_terminal_escapes():
    assert "\x1b" not in status_report(Status(actors=[ActorStatus(name="\x1b[2J")]))
