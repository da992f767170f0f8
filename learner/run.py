"""A run from the moment that its spaces are known: training, with the snapshots and evaluations that come of it."""

import json
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from greenroom.common import run_files
from greenroom.common.chunks import ChunkReader, Frame
from greenroom.common.errors import printable
from greenroom.common.rpc.protocol import MAX_ERROR_LENGTH, Published
from greenroom.common.spaces import Spaces
from greenroom.common.system.stopwatch import Stopwatch
from greenroom.common.values import config_text
from greenroom.learner.config.run_settings import Plan
from greenroom.learner.counters import Counters
from greenroom.learner.evaluations import Evaluations
from greenroom.learner.monitoring.metrics import MetricsLog, means
from greenroom.learner.monitoring.notices import Notices
from greenroom.learner.monitoring.rates import RateMeter
from greenroom.learner.persistence.checkpoints import KEPT, Checkpoint, CheckpointInfo, save_checkpoint
from greenroom.learner.persistence.journal import Journal
from greenroom.learner.persistence.reservations import Reservations
from greenroom.learner.persistence.run_folder import RunFolder
from greenroom.learner.publisher import DivergedError, Publisher
from greenroom.learner.restore import restore, trainer_state
from greenroom.learner.stores.limiter import Demand
from greenroom.learner.trainer import Trainer
from greenroom.learner.warm_start import WarmStart
from greenroom.proto import data_pb2 as data

STALE = -(2**62)  # the updates behind a policy from an earlier start, as far as fresh data is concerned


@dataclass
class RunContext:
    """What one start of the learner works with."""

    folder: RunFolder
    device: torch.device
    reservations: Reservations
    notices: Notices
    warm_start: WarmStart | None = None
    on_metrics: Callable[[dict[str, Any]], None] = lambda line: None
    stopwatch: Stopwatch = field(default_factory=lambda: Stopwatch("other"))
    broadcast: Callable[[Published], None] = lambda snapshot: None
    broadcast_best: Callable[[Published], None] = lambda snapshot: None


class TrainingRun:
    def __init__(
        self, plan: Plan, spaces: Spaces, env_fingerprint: int, context: RunContext, resumed: Checkpoint | None = None
    ) -> None:
        self.plan, self.spaces, self.env_fingerprint, self._context = plan, spaces, env_fingerprint, context
        self._folder, self._notices, reserved = context.folder, context.notices, context.reservations
        if context.warm_start is not None:
            context.warm_start.check_spaces(spaces)
        self.counters = Counters()
        self.trainer = trainer = Trainer(
            plan, spaces, context.device, self.counters, context.stopwatch, self._notices.say
        )
        self.rate_meter = RateMeter(self.counters, context.stopwatch)
        self._reader, self.evaluations = ChunkReader(trainer.layout), Evaluations(plan.run)
        self.journal: Journal | None = None
        if plan.run.journal and trainer.supply.kept_columns:
            path = self._folder.path / run_files.JOURNAL
            self.journal = Journal(path, trainer.supply.kept_columns, trainer.layout.column_bytes())
        if resumed is not None:
            self._resume(resumed)
        elif context.warm_start is not None:
            self._notices.say(context.warm_start.pass_on(trainer))
        self._redone_at_updates = self.counters.updates + trainer.supply.owed_updates
        self.publisher = Publisher(
            trainer.algorithm.policy,
            plan.run,
            self.counters,
            reserved.run_id,
            reserved.first_version,
            lambda x: context.broadcast(x),
        )
        self.reports = MetricsLog(
            self._folder, self.counters, resumed.info.seconds if resumed else 0.0, context.on_metrics
        )
        self.done = False
        self._config = resumed.info.config if resumed else {}
        self._saved = _position(resumed.info) if resumed else None
        if resumed is None:
            self._adopt_settings()

    @property
    def catch_up_updates(self) -> int:
        return max(0, self._redone_at_updates - self.counters.updates)

    @property
    def _warmup_steps(self) -> int:
        return getattr(self.plan.algorithm, "warmup_steps", 0)

    def rates(self) -> dict[str, float]:
        trained_steps = max(1, self.counters.env_steps - self._warmup_steps)
        return self.rate_meter.rates() | {"updates_per_step": self.counters.updates / trained_steps}

    def poll_compiler(self) -> None:
        speed, steps_left = self.rate_meter.rates()["steps_per_second"], self.plan.run.steps - self.counters.env_steps
        self.trainer.runner.look(self.rate_meter.learner_time()["updates"], steps_left / speed if speed else math.inf)

    def credit(self, demand: Demand) -> data.Credit | None:
        supply = self.trainer.supply
        columns = supply.offer(demand, self.trainer.in_round)
        if not columns:
            return None
        snapshot = self.publisher.at_most_behind(supply.snapshot_lag_updates(demand))
        steps = self.counters.env_steps + demand.columns_in_flight * self.trainer.layout.stride
        if self.plan.run.init_from:  # its policy does the warm-up
            steps = max(steps, self._warmup_steps)
        epsilon = self.plan.algorithm.epsilon(steps, self.plan.run.steps)
        return data.Credit(columns=columns, min_version=snapshot.version, epsilon=epsilon.least, ladder=epsilon.ladder)

    def accept_chunk(self, header: data.Header, frames: Sequence[Frame]) -> int:
        """Returns its env steps. When it returns, the chunk may be acknowledged."""
        chunk = self._reader(frames, header.columns)
        if self.journal is not None:
            self.journal.append(header, frames, self.trainer.layout.steps(chunk))
        is_current = header.policy_version >= self._context.reservations.first_version
        self.reports.add_chunk(header)
        self.rate_meter.add_chunk(header)
        self._log_fault(header.fault)
        steps = self.trainer.add(chunk, header.policy_updates if is_current else STALE)
        if is_current:
            self._adopt_settings()
        return steps

    def evaluation_due(self) -> data.EvaluationJob | None:
        """The evaluation that is out, which may be opened now. The run is done once the last has come back."""
        evaluations, counters = self.evaluations, self.counters
        if evaluations.pending is None and not self.trainer.in_round and not self.done:
            final = self.trainer.supply.exhausted
            if final and not evaluations.enabled:
                self._adopt_settings()
                self.save_last()
                self.done = True
            elif final or (counters.updates and not self.catch_up_updates and evaluations.is_due(counters.env_steps)):
                evaluations.open(self.publisher.publish(), counters.env_steps, final)
        return evaluations.pending.job if evaluations.pending else None

    def accept_evaluation(self, result: data.EvaluationResult) -> bool:
        closed = self.evaluations.close(result)
        if closed is None:
            return False
        evaluation, score = closed
        self._adopt_settings()
        self._log_fault(result.fault)
        self.write_metrics(
            means(result.episodes, "eval") | {"eval_env_steps": score.env_steps, "eval_faults": result.faults}
        )
        self.reports.events.write_pictures(self.counters.env_steps, self.trainer.algorithm.pictures())
        if evaluation.snapshot is self.evaluations.best_snapshot:
            self.checkpoint()  # so that no resume forgets it
            self._folder.write(run_files.POLICIES["best"], evaluation.snapshot.data)
            self._context.broadcast_best(evaluation.snapshot)
        self._folder.write(run_files.POLICIES["last"], evaluation.snapshot.data)
        if result.capped:
            self._notices.once(
                "capped", f"{result.capped} evaluation episodes were cut off. eval_max_steps sets where that happens."
            )
        goal = self.plan.run.stop_at_return
        self.done = evaluation.final or (goal is not None and score.mean_return >= goal)
        return True

    def held(self, version: int, best: bool) -> Published | None:
        """The best snapshot, the one with this version, or for version 0 the newest."""
        if best:
            return self.evaluations.best_snapshot
        pending = [self.evaluations.pending.snapshot] if self.evaluations.pending else []
        return next((x for x in (self.publisher.latest, *pending) if version in (0, x.version)), None)

    def save_last(self) -> None:
        self._folder.write(run_files.POLICIES["last"], self.publisher.publish().data)

    def checkpoint(self) -> bool:
        """Save one, unless nothing has happened since the last, and say which."""
        self.publisher.at_most_behind(0)  # which refuses weights that have diverged
        info = CheckpointInfo(
            run_id=self._context.reservations.run_id,
            config=self._config,
            spaces=self.spaces,
            env_fingerprint=self.env_fingerprint,
            counters=replace(self.counters),
            seconds=self.reports.seconds,
            policy_version=self.publisher.latest.version,
            evaluations=self.evaluations.record,
            generator=json.dumps(self.trainer.rng.bit_generator.state),
            journal_columns=self.journal.tally.columns if self.journal else 0,
            metrics_bytes=self._folder.size(run_files.METRICS),
        )
        if _position(info) == self._saved:
            return False
        arrays, best = trainer_state(self.trainer), self.evaluations.best_snapshot
        arrays |= {"policies/best": np.frombuffer(best.data, np.uint8)} if best else {}
        if self.journal is not None:
            self.journal.sync()  # so that no checkpoint is ahead of it
        save_checkpoint(self._folder, Checkpoint(info, arrays))
        self._saved = _position(info)
        return True

    def most_disk_bytes(self) -> int:
        """With a full replay, and one more checkpoint being written. Metrics come on top."""
        trainer, policy_bytes = self.trainer, len(self.publisher.latest.data)
        state_bytes = sum(x.nbytes + 100 for x in trainer.algorithm.state_dict().values())
        priority_bytes = 4 * trainer.supply.kept_columns * trainer.layout.windows_per_column
        checkpoints = (KEPT + 1) * (state_bytes + priority_bytes + policy_bytes)
        return checkpoints + 2 * policy_bytes + (self.journal.most_bytes if self.journal else 0)

    def write_metrics(self, more: dict[str, Any] | None = None) -> None:
        trainer = self.trainer
        metrics = trainer.take_metrics()
        for name, value in metrics.items():
            if not math.isfinite(value):
                raise DivergedError(name, self.counters.updates)
        for index, warning in enumerate(trainer.algorithm.warnings(metrics)):
            self._notices.now_and_then(f"warning {index}", warning)
        self.reports.write_line({"replay_size": trainer.supply.size} | self.rates() | metrics | (more or {}))

    def write_summary(self, status: str, error: str | None, actors: int) -> None:
        run, best, latest = self.plan.run, self.evaluations.record.best, self.evaluations.record.latest
        self.reports.write_summary(
            {"status": status, "error": error, "env": run.env, "algo": run.algo, "seed": run.seed, "actors": actors}
            | {"device": str(self._context.device), "final_return": latest.mean_return if latest else None}
            | {"best_return": best.mean_return if best else None, "best_env_steps": best.env_steps if best else None}
        )

    def _log_fault(self, fault: str) -> None:
        if fault:
            self._notices.now_and_then(
                "fault", f"A step was left out. {printable(fault, MAX_ERROR_LENGTH, lines=True)}"
            )

    def _resume(self, checkpoint: Checkpoint) -> None:
        info, folder = checkpoint.info, self._folder
        restore(self.trainer, checkpoint, self.journal, self._notices.say)
        folder.remove(run_files.SUMMARY)
        folder.cut(run_files.METRICS, info.metrics_bytes)
        self.evaluations.record = info.evaluations
        if info.evaluations.best is not None:
            content, age = checkpoint.part("policies")["best"].tobytes(), folder.age_seconds(run_files.POLICIES["best"])
            best = Published(info.run_id, info.evaluations.best.version, content, time.monotonic() - age)
            self.evaluations.best_snapshot = best
            if not folder.holds(run_files.POLICIES["best"], content):
                folder.write(run_files.POLICIES["best"], content)
            self._context.broadcast_best(best)

    def _adopt_settings(self) -> None:
        """A resume's settings become the run's once an actor has worked under them, so that a mistake is not kept."""
        if self._config is not self.plan.config:
            self._config = self.plan.config
            self.checkpoint()
            self._folder.write(run_files.CONFIG, config_text(self._config))


def _position(info: CheckpointInfo) -> object:
    return info.counters, info.evaluations, info.config
