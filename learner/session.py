"""One start of a learner, however its actors reach it: set-up or resume, periodic reports and saves, and the ending."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from greenroom.common import run_files
from greenroom.common.errors import GreenroomError, MalformedError, RunError, UsageError
from greenroom.common.system.machine import usable_cores
from greenroom.learner.config.resolve import provisional
from greenroom.learner.coordinator import Coordinator
from greenroom.learner.devices import choose_device
from greenroom.learner.monitoring.notices import Audience, Notices
from greenroom.learner.persistence.checkpoints import load_checkpoint
from greenroom.learner.persistence.reservations import Reservations
from greenroom.learner.persistence.resume import is_finished, resumed_settings
from greenroom.learner.persistence.run_folder import RunFolder
from greenroom.learner.run import RunContext, TrainingRun
from greenroom.learner.warm_start import WarmStart

SHOW_SECONDS = 0.25
METRICS_SECONDS = 2.0
LONELY_SECONDS = 10.0
FIRST_CHECKPOINT_SECONDS = 1.0
"""The interval then doubles up to the setting, so that a run which is killed again and again still gets on."""
MOST_THREADS = 8
LARGE_MODEL_PARAMETERS = 150_000  # below this, threads cost an update more than they save


@contextmanager
def open_session(
    given: dict[str, Any], run_dir: Path | None, resume: bool, audience: Audience, credentials: Path | None = None
) -> Iterator["Session"]:
    with closing(RunFolder(run_dir, str(given.get("env", "")))) as folder, _own_torch_settings():
        if folder.used and not resume:
            raise UsageError(f"{folder.path} already holds a run's files. Pass --resume, or choose another --run-dir.")
        yield Session(given, folder, audience, credentials)


class Session:
    """Building one checks the settings, and changes nothing in the folder."""

    def __init__(self, given: dict[str, Any], folder: RunFolder, audience: Audience, credentials: Path | None) -> None:
        self.folder, self._audience, self.notices = folder, audience, Notices(audience)
        self._checkpoint = load_checkpoint(folder, audience.say)
        self._resumed = self._checkpoint is not None
        self._warm_start = None
        self.on_metrics: Callable[[dict[str, Any]], None] = lambda line: None
        if self._checkpoint is not None:
            given = resumed_settings(self._checkpoint.info.config, given, audience.say)
        elif (source := given.get("init_from")) and isinstance(source, str):
            self._warm_start = WarmStart.find(source, credentials, audience.say)
            given = self._warm_start.settings(given)
        if not given.get("env"):
            raise UsageError(f"There is no run in {folder.path} yet. Name an env to start one.")
        self._given = given | ({"seed": secrets.randbelow(2**31)} if given.get("seed") is None else {})
        self.plan = provisional(self._given)
        self.device = choose_device(self.plan.run.device)
        self.finished_before = self._resumed and is_finished(folder.path, self.plan.run)
        self._show_at = self._write_at = self._checkpoint_at = 0.0
        self._checkpoint_seconds = FIRST_CHECKPOINT_SECONDS
        self.lonely_seconds = self._accompanied_at = 0.0
        self.run_id = self._checkpoint.info.run_id if self._checkpoint else ""
        self.has_begun, self.is_over = self._resumed, self.finished_before

    @contextmanager
    def running(self, local_actors: int, credits_per_actor: int) -> Iterator[Coordinator]:
        """Whatever ends the block, the policy, a checkpoint and the summary are saved where possible."""
        reservations = Reservations(self.folder, self._checkpoint.info if self._checkpoint else None)
        context = RunContext(self.folder, self.device, reservations, self.notices, self._warm_start, self.on_metrics)
        self.learner = learner = Coordinator(self._given, context, credits_per_actor)
        learner.on_start, learner.finished_before = lambda job: self._begin(job, local_actors), self.finished_before
        try:
            with self.recording_failure():
                yield learner
        except Exception as error:
            learner.error = RunError(f"{type(error).__name__}: {error}")
            raise
        finally:
            self._end(local_actors)
        if learner.error is not None:
            raise learner.error

    def restore(self) -> None:
        """Bring back the run in the folder, if there is one to go on with."""
        checkpoint, self._checkpoint = self._checkpoint, None
        if checkpoint is not None and not self.finished_before:
            try:
                self.learner.resume(checkpoint)
            except MalformedError as error:
                raise UsageError(f"Cannot resume the run in {self.folder.path}: {error}.") from None
        self._accompanied_at = time.monotonic()

    @contextmanager
    def recording_failure(self) -> Iterator[None]:
        """An error that explains itself ends the run, and is raised when the run has been wound up."""
        try:
            yield
        except GreenroomError as error:
            self.learner.error = self.learner.error or error

    def tick(self) -> bool:
        """Report and save if it is time to, and say whether it was. Call it often, between updates."""
        now, learner, job = time.monotonic(), self.learner, self.learner.job
        if job is not None and now >= self._checkpoint_at and not learner.over:
            self._save(job)
        if now < self._show_at:
            return False
        self._show_at = now + SHOW_SECONDS
        if job is not None:
            job.poll_compiler()
        self._audience.show(learner.status())
        self._accompanied_at = now if learner.pool.live else self._accompanied_at
        self.lonely_seconds = now - self._accompanied_at
        if self.lonely_seconds > LONELY_SECONDS:
            self.notices.now_and_then("lonely", "Waiting for an actor.")
        if job is not None and learner.pool.live and now >= self._write_at:
            self._write_at = now + METRICS_SECONDS
            job.write_metrics()
        return True

    def _save(self, job: TrainingRun) -> None:
        if job.checkpoint():
            job.save_last()
            self._checkpoint_seconds *= 2
        self._schedule_checkpoint(job)

    def _schedule_checkpoint(self, job: TrainingRun) -> None:
        self._checkpoint_seconds = min(self._checkpoint_seconds, job.plan.run.checkpoint_every_seconds)
        self._checkpoint_at = time.monotonic() + self._checkpoint_seconds

    def _begin(self, job: TrainingRun, local_actors: int) -> None:
        run, counters, say = job.plan.run, job.counters, self.notices.say
        parameters = sum(x.numel() for x in job.trainer.algorithm.parameters())
        large = parameters > LARGE_MODEL_PARAMETERS and self.device.type == "cpu"
        spare = min(max(1, usable_cores() - max(1, local_actors)), MOST_THREADS)
        torch.set_num_threads(run.threads or (spare if large and not run.deterministic else 1))
        self.run_id, self.has_begun = self.learner.run_id, True
        self._write_at = time.monotonic() + METRICS_SECONDS
        self._schedule_checkpoint(job)
        chosen = "" if self._given.get("algo") else " (chosen to fit the actions)"
        say(f"Training {run.algo}{chosen} on {run.env} for {run.steps:,} steps, on {self.device}, seed {run.seed}.")
        say(str(job.spaces)[:2000])
        free, most = self.folder.free_bytes(), job.most_disk_bytes()
        short = f", and only {free / 1e6:,.0f} MB are free" if free < most else ""
        say(f"Run folder: {self.folder.path} (it takes at most {most / 1e6:,.1f} MB of disk{short})")
        if self._resumed:
            stored = f"{job.trainer.supply.size:,} steps in replay" if job.journal else "no stored steps"
            say(f"Resumed at {counters.env_steps:,} steps and {counters.updates:,} updates, with {stored}.")
        if getattr(job.plan.algorithm, "warmup_steps", 0) >= run.steps:
            say("The run will end before its warm-up does, so nothing will be learned. See warmup_steps.")

    def _end(self, local_actors: int) -> None:
        learner, job = self.learner, self.learner.job
        if job is None:
            return
        job.trainer.runner.close()
        if learner.error is not None and not job.counters.env_steps and not self._resumed:
            self.folder.forget_run()
            return
        with self.recording_failure():
            job.write_metrics()
            job.checkpoint()
            if not job.done:
                job.save_last()
        with suppress(GreenroomError):  # a run that has diverged still leaves its last sound policy
            if not self.folder.size(run_files.POLICIES["last"]):
                self.folder.write(run_files.POLICIES["last"], job.publisher.latest.data)
            if not self.folder.size(run_files.METRICS):
                job.reports.write_line({})
        status, self.is_over = learner.status(), learner.over
        status.status = status.status if learner.over else "interrupted"
        with self.recording_failure():
            job.write_summary(status.status, str(learner.error) if learner.error else None, local_actors)
        if job.journal is not None:
            job.journal.close()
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
