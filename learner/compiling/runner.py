"""Which way each update is made: eagerly at first, and captured as soon as that is ready."""

import logging
import math
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from greenroom.common.errors import printable
from greenroom.common.policies.preprocessing import Tensors
from greenroom.learner.algorithms.base import Algorithm, Update
from greenroom.learner.compiling.building import Build, Order
from greenroom.learner.compiling.cache import LIBRARY, entry_for, read_entry
from greenroom.learner.compiling.steps import (
    BURST,
    Step,
    burst_of,
    compiled_step,
    cuda_graph_step,
    difference,
    eager_step,
)
from greenroom.learner.config.run_settings import Plan

log = logging.getLogger(__name__)

SETTLING_SECONDS = 10.0
"""A run that ends sooner has its cores to itself."""
LEAST_UPDATE_SHARE = 0.5
LEAST_SECONDS_LEFT = 60.0
MOST_KINDS = 8
QUICK_SECONDS = 0.0005
"""A compiled update that takes less gains 5% or more from being made in bursts."""


@dataclass
class _Kind:
    """One of an algorithm's methods, on batches of one shape."""

    method: str
    example: Tensors
    eager: Step
    step: Step
    entry: Path | None = None
    """Where its compiled form will be, while that is still wanted."""
    calls: int = 0
    seconds: float = math.inf
    """What its compiled step takes."""
    burst: "_Kind | None" = None
    single: "_Kind | None" = None
    """The kind that this is a burst of."""

    @property
    def name(self) -> str:
        return f"{self.method} in bursts" if self.single else self.method


class UpdateRunner:
    def __init__(self, plan: Plan, algorithm: Algorithm[Any]) -> None:
        self._plan, self._algorithm = plan, algorithm
        self._mode = "off" if plan.run.compile == "auto" and plan.run.deterministic else plan.run.compile
        self._kinds: dict[object, _Kind] = {}
        self._build: tuple[Build, _Kind] | None = None
        self._began_at, self._has_complained = time.monotonic(), False

    @property
    def state(self) -> str:
        busiest = max(self._kinds.values(), key=lambda kind: kind.calls, default=None)
        if busiest is None or busiest.step is busiest.eager:
            return "compiling" if self._build else "eager"
        return "cuda graph" if self._algorithm.device.type == "cuda" else "compiled"

    def for_block(self, block: Tensors) -> Callable[[Update, int], tuple[Step, int]]:
        """From an update, and how many of the next `BURST` are like it, to a step and how many updates that makes."""
        shapes = tuple((name, x.shape[1:], x.dtype) for name, x in block.items())

        def choose(update: Update, alike: int) -> tuple[Step, int]:
            if (kind := kinds.get(update)) is None:
                kind = kinds[update] = self._kinds.get((update, shapes)) or self._add(update, shapes, block)
            if kind.seconds < QUICK_SECONDS and alike >= BURST and not self._plan.run.deterministic:
                burst = kind.burst = kind.burst or self._add_burst(update, kind, block)
                if burst.step is not burst.eager:
                    kind.calls += BURST
                    return burst.step, BURST
            kind.calls += 1
            return kind.step, 1

        kinds: dict[Update, _Kind] = {}
        return choose

    def look(self, update_share: float, seconds_left: float) -> None:
        """Call it now and then between updates, with how much of the learner's time they take."""
        if self._build is not None:
            if self._build[0].has_ended():
                self._finish()
            return
        is_settled = time.monotonic() - self._began_at > SETTLING_SECONDS
        is_worth_it = is_settled and update_share >= LEAST_UPDATE_SHARE and seconds_left >= LEAST_SECONDS_LEFT
        wanted = [kind for kind in self._kinds.values() if kind.entry is not None]
        if wanted and (self._mode == "on" or (self._mode == "auto" and is_worth_it)):
            self._begin(max(wanted, key=lambda kind: kind.calls))

    def compile_now(self) -> None:
        """Wait until every kind of update that has been seen is compiled, or cannot be."""
        for kind in self._kinds.values():
            if self._build is not None:
                self._finish()
            if kind.entry is not None and self._mode != "off" and self._begin(kind):
                self._finish()

    def close(self) -> None:
        if self._build is not None:
            self._build[0].close()
            self._build = None

    def _add(self, update: Update, shapes: object, block: Tensors) -> _Kind:
        eager, method = eager_step(update, list(block)), getattr(update, "__name__", "")
        kind = _Kind(method, {name: x[0].clone() for name, x in block.items()}, eager, eager)
        if len(self._kinds) >= MOST_KINDS:  # an algorithm whose shapes keep changing
            return kind
        self._began_at = self._began_at if self._kinds else time.monotonic()
        self._kinds[update, shapes] = kind
        if self._mode != "off" and getattr(self._algorithm, method, None) == update:
            self._adopt(kind)
            if self._plan.run.deterministic:  # a repeat must switch at the same update, so this one case waits
                self.compile_now()
        return kind

    def _add_burst(self, update: Update, single: _Kind, block: Tensors) -> _Kind:
        eager, example = (
            eager_step(burst_of(update), list(block)),
            {name: x[:BURST].clone() for name, x in block.items()},
        )
        kind = self._kinds[id(single)] = _Kind(single.method, example, eager, eager, single=single)
        self._adopt(kind)
        return kind

    def _adopt(self, kind: _Kind) -> None:
        """Switch to the captured form if there is one, and it makes the same update."""
        algorithm, values, step, entry = self._algorithm, tuple(kind.example.values()), None, None
        seconds = math.inf
        try:
            if algorithm.device.type == "cuda":
                step = cuda_graph_step(algorithm, kind.eager, values)
            else:
                entry = kind.entry = kind.entry or entry_for(algorithm, kind.name, kind.example)
                if (manifest := read_entry(entry)) is not None:
                    kind.entry = None
                    if manifest.pays:
                        step = compiled_step(algorithm, entry / LIBRARY, manifest.used, manifest.metrics)
                        seconds = manifest.seconds
                    elif self._mode == "on":
                        self._complain(kind, "the compiled one was no faster")
            if step is not None:
                if wrong := difference(algorithm, step, kind.eager, values):
                    raise ValueError(f"the captured one gives other {wrong}")
                kind.step, kind.seconds = step, seconds
        except Exception as error:  # whatever it is, the eager update still works
            if entry is not None:
                shutil.rmtree(entry, ignore_errors=True)  # so that a later run compiles it anew
            self._complain(kind, error)

    def _begin(self, kind: _Kind) -> bool:
        order = Order(
            config=self._plan.config,
            spaces=self._algorithm.spaces,
            method=kind.method,
            is_burst=kind.single is not None,
            names=list(kind.example),
            threads=torch.get_num_threads(),
            entry=str(kind.entry),
        )
        try:
            self._build = Build(order, kind.example), kind
        except OSError as error:
            self._mode = "off"
            self._complain(kind, error)
        return self._build is not None

    def _finish(self) -> None:
        assert self._build is not None
        (build, kind), was = self._build, self.state
        build.has_ended(wait=True)
        last_words, self._build = build.close(), None
        self._adopt(kind)
        if kind.entry is not None:
            self._mode = "off"
            self._complain(kind, last_words)
        elif self.state == "compiled" != was:
            log.info("The update is compiled now, and cached for later runs.")

    def _complain(self, kind: _Kind, cause: object) -> None:
        """Without a burst, updates are still compiled, so that is not worth a word."""
        if not self._has_complained and kind.single is None:
            self._has_complained = True
            log.warning(
                f"Updates run eagerly, because {printable(str(cause), 400).rstrip('.')}. compile=off hides this."
            )
