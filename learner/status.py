"""The numbers in a run's status."""

from dataclasses import asdict
from typing import Any

from greenroom.learner.actor_pool import MAX_ACTORS, ActorPool
from greenroom.learner.run import TrainingRun
from greenroom.proto.control_pb2 import Status

SHORT_WHEN_WAITING = 0.2


def progress(job: TrainingRun, fleet: ActorPool, now: float, is_over: bool) -> Status:
    supply, record, reports = job.trainer.supply, job.evaluations.record, job.reports
    members = sorted(fleet.live.values(), key=lambda member: member.next_env_index)
    envs = sum(member.envs for member in members) // len(members) if members else job.plan.algorithm.envs_per_actor
    learner_time, useful = job.rate_meter.learner_time(), min(supply.useful_actors(envs), MAX_ACTORS)
    wants_steps = not is_over and job.counters.env_steps < job.plan.run.steps
    fields: dict[str, Any] = asdict(job.counters) | job.rates()
    return Status(
        algo=job.plan.run.algo,
        total_steps=job.plan.run.steps,
        seconds=reports.seconds,
        catch_up_updates=job.catch_up_updates,
        target_updates_per_step=getattr(job.plan.algorithm, "updates_per_step", None),
        policy_version=job.publisher.latest.version,
        snapshot_bytes=len(job.publisher.latest.data),
        replay_size=supply.size,
        replay_capacity=supply.capacity,
        train_return=reports.recent_return(),
        eval_return=record.latest.mean_return if record.latest else None,
        best_return=record.best.mean_return if record.best else None,
        train_curve=reports.train_curve.points(),
        eval_curve=reports.eval_curve.points(),
        actors=[member.status(now) for member in members],
        lost_actors=fleet.lost,
        learner_time=learner_time,
        actor_time=job.rate_meter.actor_time(),
        useful_actors=useful,
        update_mode=job.trainer.runner.state,
        short_of_data=wants_steps and len(members) < useful and learner_time["waiting"] >= SHORT_WHEN_WAITING,
        **fields,
    )
