"""How fast a run has been going lately, and where its time has gone."""

import math
from collections import deque
from typing import NamedTuple

from greenroom.common.system.stopwatch import Stopwatch
from greenroom.learner.counters import Counters
from greenroom.proto import data_pb2 as data

RECENT_SECONDS = 5.0
STARVATION_SECONDS = 15.0
STARVED_ABOVE, FED_BELOW = 0.4, 0.2
"""Shares of the learner's time. Between the two the last verdict stands, so that the advice is steady."""
LEARNER_ACTIVITIES = ("updates", "sampling", "ingest", "other", "waiting")
ACTOR_ACTIVITIES = tuple(field.name for field in data.ActorSeconds.DESCRIPTOR.fields)


class _Mark(NamedTuple):
    spent: dict[str, float]
    seconds: float
    env_steps: int
    updates: int


class RateMeter:
    def __init__(self, counters: Counters, stopwatch: Stopwatch) -> None:
        self._counters, self._stopwatch = counters, stopwatch
        self._lags: deque[int] = deque(maxlen=64)
        self._actor_seconds: deque[data.ActorSeconds] = deque(maxlen=4096)
        self._actor_time = dict.fromkeys(ACTOR_ACTIVITIES, 0.0)
        self.is_starved = False
        """The learner has long been waiting for actors that are busy collecting."""
        self._starved_seconds = self._seconds = 0.0
        self._marks: deque[_Mark] = deque(maxlen=256)

    def add_chunk(self, header: data.Header) -> None:
        self._lags.append(max(0, self._counters.updates - header.policy_updates))
        self._actor_seconds.append(header.seconds)

    def rates(self) -> dict[str, float]:
        then, now = self._window()
        seconds = max(now.seconds - then.seconds, 1e-9)
        return {
            "steps_per_second": (now.env_steps - then.env_steps) / seconds,
            "updates_per_second": (now.updates - then.updates) / seconds,
            "busy": 1 - self.learner_time()["waiting"],
            "policy_lag": sum(self._lags) / max(1, len(self._lags)),
        }

    def learner_time(self) -> dict[str, float]:
        then, now = self._window()
        return _shares({name: now.spent.get(name, 0) - then.spent.get(name, 0) for name in LEARNER_ACTIVITIES})

    def actor_time(self) -> dict[str, float]:
        return _shares(self._actor_time)

    def _window(self) -> tuple[_Mark, _Mark]:
        marks, spent = self._marks, self._stopwatch.totals()
        now = _Mark(spent, sum(spent.values()), self._counters.env_steps, self._counters.updates)
        if not marks or now.seconds - marks[-1].seconds > 0.1:
            self._fade_actor_time(now.seconds - marks[-1].seconds if marks else 0)
            if marks:
                self._judge_starvation(marks[-1], now)
            marks.append(now)
        while len(marks) > 2 and now.seconds - marks[1].seconds > RECENT_SECONDS:
            marks.popleft()
        return marks[0], now

    def _judge_starvation(self, then: _Mark, now: _Mark) -> None:
        """Time that actors spend evaluating or waiting themselves is not time that more of them would save."""
        seconds, actors = now.seconds - then.seconds, self.actor_time()
        waited = now.spent.get("waiting", 0) - then.spent.get("waiting", 0)
        collecting = 1 - actors["evaluation"] - actors["waiting"]
        decay = math.exp(-seconds / STARVATION_SECONDS)
        self._starved_seconds = decay * self._starved_seconds + waited * collecting
        self._seconds = decay * self._seconds + seconds
        self.is_starved = self._starved_seconds > (FED_BELOW if self.is_starved else STARVED_ABOVE) * self._seconds

    def _fade_actor_time(self, seconds: float) -> None:
        """Old reports fade and never drop out, because a slow env's chunks may be minutes apart."""
        for name in ACTOR_ACTIVITIES:
            new = sum(x for report in self._actor_seconds if 0 < (x := getattr(report, name)) < math.inf)
            self._actor_time[name] = self._actor_time[name] * math.exp(-2 * seconds / RECENT_SECONDS) + new
        self._actor_seconds.clear()


def _shares(seconds: dict[str, float]) -> dict[str, float]:
    total = sum(seconds.values())
    return {name: x / total if total > 0 else 0.0 for name, x in seconds.items()}
