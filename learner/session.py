"""A learner's life, however its actors reach it: set-up, the periodic reports, and the ending."""

import secrets
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from greenroom.common import run_files
from greenroom.common.errors import GreenroomError, RunError
from greenroom.common.machine import usable_cores
from greenroom.learner.core import Learner
from greenroom.learner.devices import choose_device
from greenroom.learner.job import Job
from greenroom.learner.notices import Audience, Notices
from greenroom.learner.resolve import provisional
from greenroom.learner.run_folder import RunFolder

SHOW_SECONDS = 0.25
METRICS_SECONDS = 2.0
LONELY_SECONDS = 10.0
MOST_THREADS = 8
LARGE_MODEL_PARAMETERS = 150_000  # below this, threads cost an update more than they save


class Session:
    """Building one checks the settings and touches nothing."""

    def __init__(self, given: dict[str, Any], audience: Audience) -> None:
        self._given = given | ({"seed": secrets.randbelow(2**31)} if given.get("seed") is None else {})
        self._audience, self.notices = audience, Notices(audience)
        self.plan = provisional(self._given)
        self.device = choose_device(self.plan.run.device)
        self._show_at = self._write_at = 0.0
        self._accompanied_at = time.monotonic()

    @contextmanager
    def running(self, run_dir: Path | None, local_actors: int, credits_per_actor: int) -> Iterator[Learner]:
        """Hold the run folder. Whatever ends the block, the policy and the summary are saved where possible."""
        with closing(RunFolder(run_dir, self.plan.run.env)) as self.folder, _own_torch_settings():
            self.learner = learner = Learner(self._given, self.device, self.folder, self.notices, credits_per_actor)
            learner.on_start = lambda job: self._begin(job, local_actors)
            try:
                with self.recording_failure():
                    yield learner
            except Exception as error:
                learner.error = RunError(f"{type(error).__name__}: {error}")
                raise
            finally:
                self._end()
            if learner.error is not None:
                raise learner.error

    @contextmanager
    def recording_failure(self) -> Iterator[None]:
        """An error that explains itself ends the run, and is raised when the run has been wound up."""
        try:
            yield
        except GreenroomError as error:
            self.learner.error = self.learner.error or error

    def tick(self) -> bool:
        """Report if it is time to, and say whether it was. Call it often."""
        now, learner = time.monotonic(), self.learner
        if now < self._show_at:
            return False
        self._show_at = now + SHOW_SECONDS
        self._audience.show(learner.status())
        if learner.fleet.live:
            self._accompanied_at = now
        elif now - self._accompanied_at > LONELY_SECONDS:
            self.notices.now_and_then("lonely", "Waiting for an actor.")
        if learner.job is not None and learner.fleet.live and now >= self._write_at:
            self._write_at = now + METRICS_SECONDS
            learner.job.write_metrics()
        return True

    def _begin(self, job: Job, local_actors: int) -> None:
        run, algorithm = job.plan.run, job.trainer.algorithm
        large = sum(x.numel() for x in algorithm.parameters()) > LARGE_MODEL_PARAMETERS and self.device.type == "cpu"
        spare = min(max(1, usable_cores() - max(1, local_actors)), MOST_THREADS)
        torch.set_num_threads(run.threads or (spare if large and not run.deterministic else 1))
        self._write_at = time.monotonic() + METRICS_SECONDS
        chosen = "" if self._given.get("algo") else " (chosen to fit the actions)"
        say = self.notices.say
        say(f"Training {run.algo}{chosen} on {run.env} for {run.steps:,} steps, on {self.device}, seed {run.seed}.")
        say(f"{str(job.spaces)[:2000]}")
        say(f"Run folder: {self.folder.path}")
        if getattr(job.plan.algorithm, "warmup_steps", 0) >= run.steps:
            say("The run will end before its warm-up does, so nothing will be learned. See warmup_steps.")

    def _end(self) -> None:
        learner, job = self.learner, self.learner.job
        if job is None or (learner.error is not None and not job.counters.env_steps):
            return
        try:
            if not job.done:
                job.save_last()
            job.write_metrics()
        except GreenroomError as error:
            learner.error = learner.error or error
            with suppress(GreenroomError):
                if not (self.folder.path / run_files.POLICIES["last"]).exists():
                    self.folder.write(run_files.POLICIES["last"], job.publisher.latest.data)
                job.reports.write_line({})
        status = learner.status()
        status.status = status.status if learner.over else "interrupted"
        with self.recording_failure():
            job.write_summary(status.status, str(learner.error) if learner.error else None)
        self._audience.show(status)


@contextmanager
def _own_torch_settings() -> Iterator[None]:
    """Adam's averages decay into denormal numbers, which some processors take 100 times longer over."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
