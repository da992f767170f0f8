"""Chooses how each update runs: eagerly at first, and compiled or as a CUDA graph as soon as that is ready."""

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
from greenroom.learner.compiling import steps
from greenroom.learner.compiling.building import Build, BuildRequest
from greenroom.learner.compiling.cache import LIBRARY, entry_for, read_entry
from greenroom.learner.compiling.cuda_graphs import cuda_graph_step
from greenroom.learner.compiling.steps import BURST, Step
from greenroom.learner.config.run_settings import Plan

log = logging.getLogger(__name__)

# `compile=auto` starts the compiler only when all three of these hold.
LEAST_SECONDS_RUN = 10.0  # so that a short run has its cores to itself
LEAST_UPDATE_SHARE = 0.5
LEAST_SECONDS_LEFT = 60.0
LARGEST_BATCH_BYTES = 64 << 20
"""`auto` captures no update on a larger batch: that takes several copies of it, and its time is all in big kernels."""
MOST_VARIANTS = 8
QUICK_SECONDS = 0.0005
"""A compiled update that takes less gains 5% or more from being made in bursts."""


@dataclass
class _Variant:
    """One of an algorithm's update methods, on batches of one shape."""

    method: str
    example: Tensors
    eager: Step
    step: Step
    """The one in use: `eager`, until a captured one replaces it."""
    is_burst: bool = False
    missing_entry: Path | None = None
    """Its place in the compile cache, while it still has to be compiled."""
    calls: int = 0
    compiled_seconds: float = math.inf
    burst: "_Variant | None" = None


class UpdateRunner:
    def __init__(self, plan: Plan, algorithm: Algorithm[Any]) -> None:
        self._plan = plan
        self._algorithm = algorithm
        self._mode = "off" if plan.run.compile == "auto" and plan.run.deterministic else plan.run.compile
        self._variants: dict[object, _Variant] = {}
        self._build: tuple[Build, _Variant] | None = None
        self._first_update_at = time.monotonic()
        self._has_logged_fallback = False

    @property
    def state(self) -> str:
        busiest = max(self._variants.values(), key=lambda variant: variant.calls, default=None)
        if busiest is None or busiest.step is busiest.eager:
            return "compiling" if self._build else "eager"
        return "cuda graph" if self._algorithm.device.type == "cuda" else "compiled"

    def for_block(self, block: Tensors) -> Callable[[Update, int], tuple[Step, int]]:
        """Returns a function that takes an update method and how many of the next `BURST` updates use it, and gives
        the step to call and how many updates that step makes."""
        shapes = tuple((name, x.shape[1:], x.dtype) for name, x in block.items())
        variants: dict[Update, _Variant] = {}

        def choose(update: Update, repeats: int) -> tuple[Step, int]:
            if (variant := variants.get(update)) is None:
                variant = variants[update] = self._variants.get((update, shapes)) or self._add(update, shapes, block)
            if variant.compiled_seconds < QUICK_SECONDS and repeats >= BURST and not self._plan.run.deterministic:
                burst = variant.burst = variant.burst or self._add_burst(update, variant, block)
                if burst.step is not burst.eager:
                    variant.calls += BURST
                    return burst.step, BURST
            variant.calls += 1
            return variant.step, 1

        return choose

    def poll_compiler(self, update_share: float, seconds_left: float) -> None:
        """Start or finish a compilation. `update_share` is the fraction of the learner's time spent in updates."""
        if self._build is not None:
            if self._build[0].has_ended():
                self._finish_build()
            return
        has_run_a_while = time.monotonic() - self._first_update_at > LEAST_SECONDS_RUN
        is_worth_it = has_run_a_while and update_share >= LEAST_UPDATE_SHARE and seconds_left >= LEAST_SECONDS_LEFT
        missing = [variant for variant in self._variants.values() if variant.missing_entry is not None]
        if missing and (self._mode == "on" or (self._mode == "auto" and is_worth_it)):
            self._start_build(max(missing, key=lambda variant: variant.calls))

    def compile_now(self) -> None:
        """Wait until every variant that has been seen is compiled, or cannot be."""
        for variant in self._variants.values():
            if self._build is not None:
                self._finish_build()
            if variant.missing_entry is not None and self._mode != "off" and self._start_build(variant):
                self._finish_build()

    def close(self) -> None:
        if self._build is not None:
            self._build[0].close()
            self._build = None

    def _add(self, update: Update, shapes: object, block: Tensors) -> _Variant:
        eager = steps.eager_step(update, list(block))
        variant = _Variant(getattr(update, "__name__", ""), {}, eager, eager)
        if len(self._variants) >= MOST_VARIANTS:  # an algorithm whose shapes keep changing
            return variant
        if not self._variants:
            self._first_update_at = time.monotonic()
        self._variants[update, shapes] = variant
        is_small = sum(x[0].nbytes for x in block.values()) <= LARGEST_BATCH_BYTES
        is_wanted = self._mode == "on" or (self._mode == "auto" and is_small)
        if is_wanted and getattr(self._algorithm, variant.method, None) == update:
            variant.example = {name: x[0].clone() for name, x in block.items()}
            self._switch_to_captured(variant)
            if self._plan.run.deterministic:  # a repeat must switch at the same update, so this one case waits
                self.compile_now()
        return variant

    def _add_burst(self, update: Update, single: _Variant, block: Tensors) -> _Variant:
        eager = steps.eager_step(steps.burst_of(update), list(block))
        example = {name: x[:BURST].clone() for name, x in block.items()}
        variant = self._variants[id(single)] = _Variant(single.method, example, eager, eager, is_burst=True)
        self._switch_to_captured(variant)
        return variant

    def _switch_to_captured(self, variant: _Variant) -> None:
        """If there is a captured form, and it makes the same update as the eager one."""
        algorithm = self._algorithm
        values = tuple(variant.example.values())
        step = entry = manifest = None
        try:
            if algorithm.device.type == "cuda":
                step = cuda_graph_step(algorithm, variant.eager, values)
            else:
                name = f"{variant.method} in bursts" if variant.is_burst else variant.method
                entry = variant.missing_entry = variant.missing_entry or entry_for(algorithm, name, variant.example)
                if (manifest := read_entry(entry)) is not None:
                    variant.missing_entry = None
                    if manifest.is_faster:
                        step = steps.compiled_step(algorithm, entry / LIBRARY, manifest.used, manifest.metrics)
                    elif self._mode == "on":
                        self._log_fallback(variant, "the compiled update was no faster")
            if step is not None:
                if mismatch := steps.find_mismatch(algorithm, step, variant.eager, values):
                    raise ValueError(f"the captured update gives different {mismatch}")
                variant.step = step
                variant.compiled_seconds = manifest.seconds if manifest else math.inf
        except Exception as error:  # whatever it is, the eager update still works
            if entry is not None:
                shutil.rmtree(entry, ignore_errors=True)  # so that a later run compiles it anew
            if algorithm.device.type == "cuda":
                self._mode = "off"  # one failed capture is enough to doubt the next
            self._log_fallback(variant, error)

    def _start_build(self, variant: _Variant) -> bool:
        request = BuildRequest(
            config=self._plan.config,
            spaces=self._algorithm.spaces,
            method=variant.method,
            is_burst=variant.is_burst,
            names=list(variant.example),
            threads=torch.get_num_threads(),
            entry=str(variant.missing_entry),
        )
        try:
            self._build = Build(request, variant.example), variant
        except OSError as error:
            self._mode = "off"
            self._log_fallback(variant, error)
        return self._build is not None

    def _finish_build(self) -> None:
        assert self._build is not None
        build, variant = self._build
        was_compiled = self.state == "compiled"
        build.has_ended(wait=True)
        failure = build.close()
        self._build = None
        self._switch_to_captured(variant)
        if variant.missing_entry is not None:
            self._mode = "off"
            self._log_fallback(variant, failure)
        elif self.state == "compiled" and not was_compiled:
            log.info("The update is compiled now, and cached for later runs.")

    def _log_fallback(self, variant: _Variant, cause: object) -> None:
        """Once, and not for a burst, since single updates are still compiled without it."""
        if not self._has_logged_fallback and not variant.is_burst:
            self._has_logged_fallback = True
            reason = printable(str(cause), 400).rstrip(".")
            log.warning(f"Updates run eagerly, because {reason}. compile=off hides this.")
