"""When the policy is evaluated, and which snapshot has done best."""

from dataclasses import dataclass

import numpy as np

from greenroom.common.protocol import Published
from greenroom.learner.settings import RunSettings
from greenroom.proto import data_pb2 as data

EVALUATIONS_PER_RUN = 20
FEWEST_STEPS_BETWEEN = 1_000
EVALUATED_PER_TRAINED_STEP = 4
"""Unless the user sets the interval, it grows so that evaluation takes at most this many steps per training step."""


@dataclass
class Evaluation:
    snapshot: Published
    env_steps: int
    """Those behind the snapshot, to which the score is credited."""
    job: data.EvaluationJob
    final: bool
    score: float = 0.0


class Evaluations:
    """One is out at a time. Those that fall due meanwhile become one."""

    def __init__(self, run: RunSettings) -> None:
        self._run = run
        self.pending: Evaluation | None = None
        self.latest: Evaluation | None = None
        self.best: Evaluation | None = None
        self._cost_steps = 0

    @property
    def enabled(self) -> bool:
        return self._run.eval_every_steps != 0

    def is_due(self, env_steps: int) -> bool:
        if self.pending is not None or not self.enabled:
            return False
        run, since = self._run, self.latest.env_steps if self.latest else 0
        every = run.eval_every_steps or max(run.steps // EVALUATIONS_PER_RUN, FEWEST_STEPS_BETWEEN)
        affordable = run.eval_every_steps or env_steps - since >= self._cost_steps / EVALUATED_PER_TRAINED_STEP
        return env_steps < run.steps and env_steps // every > since // every and bool(affordable)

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
        evaluation, episodes = self.pending, result.episodes
        if evaluation is None or result.version != evaluation.job.version:
            return None
        if episodes.count != evaluation.job.episodes or not np.isfinite(episodes.return_sum):
            return None
        evaluation.score = episodes.return_sum / episodes.count
        self.pending, self.latest, self._cost_steps = None, evaluation, episodes.length_sum
        if self.best is None or evaluation.score >= self.best.score:
            self.best = evaluation
        return evaluation
