"""A run from the moment that its spaces are known: training, with the snapshots and evaluations that come of it."""

import math
from collections.abc import Callable
from typing import Any

import torch

from greenroom.common import run_files
from greenroom.common.chunks import ChunkReader
from greenroom.common.protocol import Published
from greenroom.common.spaces import Spaces
from greenroom.common.values import config_text
from greenroom.learner.counters import Counters
from greenroom.learner.evaluations import Evaluations
from greenroom.learner.notices import Notices
from greenroom.learner.publisher import DivergedError, Publisher
from greenroom.learner.reports import Reports, means
from greenroom.learner.run_folder import RunFolder
from greenroom.learner.settings import Plan
from greenroom.learner.supply import Demand
from greenroom.learner.trainer import Trainer
from greenroom.proto import data_pb2 as data

REPLAY_SNAPSHOT_LAG_UPDATES = 15  # newer weights than this are not worth a snapshot to a replay agent


class Job:
    def __init__(
        self,
        plan: Plan,
        spaces: Spaces,
        run_id: str,
        device: torch.device,
        folder: RunFolder,
        notices: Notices,
        broadcast: Callable[[Published], None],
    ) -> None:
        self.plan, self.spaces, self._device, self._folder, self._notices = plan, spaces, device, folder, notices
        self.counters = Counters()
        self.trainer = Trainer(plan, spaces, device, self.counters)
        self.read_chunk = ChunkReader(self.trainer.layout)
        self.publisher = Publisher(self.trainer.algorithm.policy, run_id, plan.run, self.counters, broadcast)
        self.evaluations = Evaluations(plan.run)
        self.reports = Reports(folder, self.counters)
        self.done = False
        folder.write(run_files.CONFIG, config_text(plan.config))

    def credit(self, demand: Demand) -> data.Credit | None:
        supply = self.trainer.supply
        columns = supply.offer(demand, self.trainer.in_round)
        if not columns:
            return None
        snapshot = self.publisher.at_most_behind(0 if supply.fresh else REPLAY_SNAPSHOT_LAG_UPDATES)
        steps = self.counters.env_steps + demand.columns_in_flight * self.trainer.layout.stride
        epsilon = self.plan.algorithm.epsilon(steps, self.plan.run.steps)
        return data.Credit(columns=columns, min_version=snapshot.version, epsilon=epsilon.least, ladder=epsilon.ladder)

    def evaluation_due(self) -> data.EvaluationJob | None:
        """The evaluation that is out, which may be opened now. The run is done once the last has come back."""
        evaluations, counters = self.evaluations, self.counters
        if evaluations.pending is None and not self.trainer.in_round and not self.done:
            final = self.trainer.supply.exhausted
            if final and not evaluations.enabled:
                self.save_last()
                self.done = True
            elif final or (counters.updates and evaluations.is_due(counters.env_steps)):
                evaluations.open(self.publisher.publish(), counters.env_steps, final)
        return evaluations.pending.job if evaluations.pending else None

    def accept_evaluation(self, result: data.EvaluationResult) -> bool:
        evaluation = self.evaluations.close(result)
        if evaluation is None:
            return False
        self._folder.write(run_files.POLICIES["last"], evaluation.snapshot.data)
        if evaluation is self.evaluations.best:
            self._folder.write(run_files.POLICIES["best"], evaluation.snapshot.data)
        self.write_metrics(means(result.episodes, "eval") | {"eval_env_steps": evaluation.env_steps})
        if result.capped:
            self._notices.once(
                "capped", f"{result.capped} evaluation episodes were cut off. eval_max_steps sets where that happens."
            )
        goal = self.plan.run.stop_at_return
        self.done = evaluation.final or (goal is not None and evaluation.score >= goal)
        return True

    def held(self, version: int, best: bool) -> Published | None:
        """The best snapshot, the one with this version, or for version 0 the newest."""
        if best:
            return self.evaluations.best.snapshot if self.evaluations.best else None
        pending = [self.evaluations.pending.snapshot] if self.evaluations.pending else []
        return next((x for x in (self.publisher.latest, *pending) if version in (0, x.version)), None)

    def save_last(self) -> None:
        self._folder.write(run_files.POLICIES["last"], self.publisher.publish().data)

    def write_metrics(self, more: dict[str, Any] | None = None) -> None:
        trainer = self.trainer
        metrics = trainer.take_metrics()
        for name, value in metrics.items():
            if not math.isfinite(value):
                raise DivergedError(name, self.counters.updates)
        for index, warning in enumerate(trainer.algorithm.warnings(metrics)):
            self._notices.now_and_then(f"warning {index}", warning)
        pace = self.reports.pace(trainer.busy_seconds)
        self.reports.write_line({"replay_size": trainer.supply.size} | pace | metrics | (more or {}))

    def write_summary(self, status: str, error: str | None) -> None:
        run, best, latest = self.plan.run, self.evaluations.best, self.evaluations.latest
        self.reports.write_summary(
            {"status": status, "error": error, "env": run.env, "algo": run.algo, "seed": run.seed}
            | {"device": str(self._device), "best_return": best and best.score, "final_return": latest and latest.score}
            | {"best_env_steps": best and best.env_steps}
        )
