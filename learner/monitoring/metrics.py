"""What a run says about itself: its metrics, its status and its summary."""

import json
import math
import platform
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from greenroom.common import run_files
from greenroom.common.errors import printable
from greenroom.common.rpc.protocol import MAX_INFO_KEY_LENGTH, MAX_INFO_KEYS
from greenroom.common.run_files import read_metrics
from greenroom.learner.counters import Counters
from greenroom.learner.monitoring.curves import Curve
from greenroom.learner.monitoring.tensorboard import EventFile
from greenroom.learner.persistence.run_folder import RunFolder
from greenroom.proto import data_pb2 as data

RECENT_EPISODES = 20
PACKAGES = ("greenroom", "torch", "numpy", "scipy", "gymnasium", "cpprb", "grpcio", "protobuf", "pyzmq")


class MetricsLog:
    def __init__(
        self,
        folder: RunFolder,
        counters: Counters,
        earlier_seconds: float,
        on_metrics: Callable[[dict[str, Any]], None],
    ) -> None:
        self._folder, self._counters, self._on_metrics = folder, counters, on_metrics
        self.train_curve, self.eval_curve, last_step = Curve(), Curve(), -1
        with suppress(OSError, LookupError, TypeError):  # from before a resume
            for line in read_metrics(folder.path):
                last_step = line["env_steps"]
                if "train_return" in line:
                    self.train_curve.add(last_step, line["train_return"])
                self._add_evaluation(line)
        self.events = EventFile(folder, last_step + 1)
        self._started = time.monotonic() - earlier_seconds
        self._unwritten = data.Episodes()
        self._recent: deque[data.Episodes] = deque(maxlen=RECENT_EPISODES)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def add_chunk(self, header: data.Header) -> None:
        self._counters.env_faults += header.faults
        episodes, totals = header.episodes, self._unwritten
        if not episodes.count or not math.isfinite(episodes.return_sum):
            return
        self._counters.episodes += episodes.count
        self.train_curve.add(self._counters.env_steps, episodes.return_sum, episodes.count)
        self._recent.append(data.Episodes(count=episodes.count, return_sum=episodes.return_sum))
        while sum(x.count for x in self._recent) - self._recent[0].count >= RECENT_EPISODES:
            self._recent.popleft()
        totals.count += episodes.count
        totals.return_sum += episodes.return_sum
        totals.length_sum += episodes.length_sum
        for key, total in episodes.info.items():
            if key in totals.info or len(totals.info) < MAX_INFO_KEYS:
                totals.info[key].count += total.count
                totals.info[key].sum += total.sum

    def recent_return(self) -> float | None:
        count = sum(episodes.count for episodes in self._recent)
        return sum(episodes.return_sum for episodes in self._recent) / count if count else None

    def write_line(self, more: dict[str, Any]) -> None:
        """A line of metrics, with the means of the training episodes that have ended since the last one."""
        line = self._position() | means(self._unwritten, "train") | more
        self._unwritten = data.Episodes()
        self._folder.append(run_files.METRICS, f"{json.dumps(line)}\n".encode())
        self.events.write(line)
        self._add_evaluation(line)
        self._on_metrics(line)

    def write_summary(self, more: dict[str, Any]) -> None:
        versions = {"python": platform.python_version()} | {name: _version(name) for name in PACKAGES}
        self._folder.write(
            run_files.SUMMARY, json.dumps(more | self._position() | {"versions": versions}, indent=2) + "\n"
        )

    def _add_evaluation(self, line: dict[str, Any]) -> None:
        if "eval_return" in line:
            self.eval_curve.add(line["eval_env_steps"], line["eval_return"])

    def _position(self) -> dict[str, Any]:
        return asdict(self._counters) | {"seconds": round(self.seconds, 3)}


def means(episodes: data.Episodes, prefix: str) -> dict[str, float]:
    if not episodes.count:
        return {}
    found = {"return": episodes.return_sum / episodes.count, "length": episodes.length_sum / episodes.count}
    for key, total in sorted(episodes.info.items())[:MAX_INFO_KEYS]:
        if total.count and math.isfinite(total.sum):
            found[f"info/{printable(key, MAX_INFO_KEY_LENGTH)}"] = total.sum / total.count
    return {f"{prefix}_{name}": value for name, value in found.items()}


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None
