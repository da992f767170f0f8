"""The advice on adding actors, on a clock that the test moves."""

from itertools import groupby
from types import SimpleNamespace

import pytest

from greenroom.learner.counters import Counters
from greenroom.learner.monitoring.rates import RateMeter
from greenroom.proto.data_pb2 import Header


def verdicts(waiting_each_second, actor_activity="env"):
    spent = {"waiting": 0.0, "updates": 0.0}
    meter = RateMeter(Counters(), SimpleNamespace(totals=spent.copy))
    meter.rates()
    for waiting in waiting_each_second:
        spent["waiting"] += waiting
        spent["updates"] += 1 - waiting
        meter.add_chunk(Header(seconds={actor_activity: 1.0}))
        meter.rates()
        yield meter.is_starved


@pytest.mark.parametrize(
    ("waiting", "advice"),
    [
        ([0.1, 0.1, 0.5, 0.5] * 30, [False]),
        ([0.6, 0.6, 0.1, 0.1] * 30, [True]),
        ([0.9] * 30 + [0.0] * 60, [True, False]),
    ],
)
def test_the_advice_changes_only_with_a_lasting_change(waiting, advice):
    assert [verdict for verdict, _ in groupby(verdicts(waiting))] == advice


@pytest.mark.parametrize("activity", ["evaluation", "waiting"])
def test_a_wait_for_actors_that_are_not_collecting_calls_for_no_more_of_them(activity):
    assert not any(verdicts([0.9] * 30, activity))
