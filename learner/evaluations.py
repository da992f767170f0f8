"""When the policy is evaluated, and which snapshot has done best."""

import logging
from typing import NamedTuple

import numpy as np

from greenroom.common.record import Record
from greenroom.common.rpc.protocol import Published
from greenroom.common.system.logs import once
from greenroom.learner.config.run_settings import RunSettings
from greenroom.proto import data_pb2 as data

log = logging.getLogger(__name__)

# Unless the user sets the interval, it starts short, grows with the run, and stays long enough to bound the cost.
FEWEST_STEPS_BETWEEN = 1_000
SHARE_OF_STEPS_SO_FAR = 1 / 4
SHARE_OF_RUN = 1 / 20
EVALUATED_PER_TRAINED_STEP = 4


class Score(Record):
    mean_return: float
    version: int
    env_steps: int
    """The env steps that the run had taken when the snapshot was made."""
    played_steps: int


class EvaluationRecord(Record):
    latest: Score | None = None
    best: Score | None = None


class Evaluation(NamedTuple):
    snapshot: Published
    env_steps: int
    job: data.EvaluationJob
    final: bool


class Evaluations:
    """One evaluation runs at a time. Any that fall due meanwhile are merged into the next."""

    def __init__(self, run: RunSettings) -> None:
        self._run = run
        self.pending: Evaluation | None = None
        self.record = EvaluationRecord()
        self.best_snapshot: Published | None = None

    @property
    def enabled(self) -> bool:
        return self._run.eval_every_steps != 0

    @property
    def has_reached_goal(self) -> bool:
        goal, latest = self._run.stop_at_return, self.record.latest
        return goal is not None and latest is not None and latest.mean_return >= goal

    def is_due(self, env_steps: int) -> bool:
        run, latest = self._run, self.record.latest
        if self.pending is not None or not self.enabled or env_steps >= run.steps:
            return False  # the final one comes when the last update has been made
        since, cost = (latest.env_steps, latest.played_steps) if latest else (0, 0)
        if run.eval_every_steps:
            return env_steps // run.eval_every_steps > since // run.eval_every_steps
        usual = min(run.steps * SHARE_OF_RUN, since * SHARE_OF_STEPS_SO_FAR)
        return env_steps - since >= max(usual, FEWEST_STEPS_BETWEEN, cost / EVALUATED_PER_TRAINED_STEP)

    def open(self, snapshot: Published, env_steps: int, final: bool) -> None:
        """Each has episodes of its own, so the best snapshot is not just the best on one lucky set."""
        run = self._run
        seed = int(np.random.SeedSequence([run.seed, env_steps]).generate_state(1)[0])
        job = data.EvaluationJob(
            version=snapshot.version, episodes=run.eval_episodes, max_steps=run.eval_max_steps, seed=seed
        )
        self.pending = Evaluation(snapshot, env_steps, job, final)

    def close(self, result: data.EvaluationResult) -> Evaluation | None:
        """The evaluation that this result completes, if it does."""
        evaluation, episodes, best = self.pending, result.episodes, self.record.best
        if evaluation is None or result.version != evaluation.job.version:
            return None
        if episodes.count != evaluation.job.episodes or not np.isfinite(episodes.return_sum):
            return None
        if result.capped:
            text = f"{result.capped} evaluation episodes were cut off. eval_max_steps sets where that happens."
            log.warning(text, extra=once("capped"))
        score = Score(
            mean_return=episodes.return_sum / episodes.count,
            version=result.version,
            env_steps=evaluation.env_steps,
            played_steps=episodes.length_sum,
        )
        if best is None or score.mean_return >= best.mean_return:
            best, self.best_snapshot = score, evaluation.snapshot
        self.pending, self.record = None, EvaluationRecord(latest=score, best=best)
        return evaluation
