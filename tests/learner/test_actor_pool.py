"""Work follows each actor's speed, on a clock that the test moves."""

import pytest

from greenroom.proto import control_pb2 as control
from greenroom.proto import data_pb2 as data
from support.crowd import Crowd
from support.rig import small

PPO = {"rollout_envs": 8, "envs_per_actor": 8, "rollout_steps": 2, "epochs": 1, "batch_size": 16, "hidden": []}


def crowd_of(algo="ppo", settings=PPO, **column_seconds):
    crowd = Crowd(algo, **small(algo, **{"steps": 10**6} | settings))
    crowd.column_seconds = column_seconds
    return crowd


def simulate(crowd, seconds, link_seconds=0.0):
    """Each actor takes its `column_seconds` for each column, and updates take no time. Returns the updates made."""
    end, before, busy = crowd.now + seconds, crowd.counters.updates, {}
    while crowd.now < end:
        while crowd.train():
            pass
        crowd.dispatch()
        for actor in list(crowd.learner.pool.live.values()):
            crowd.heartbeat(actor)
            if actor.credits and actor.id not in busy:
                message = crowd.collect(actor)
                busy[actor.id] = crowd.now + message[0].seconds.env + link_seconds, message
        crowd.now = min([crowd.now + 0.25, *(at for at, _ in busy.values())])
        for name in [name for name, (at, _) in busy.items() if at <= crowd.now]:
            crowd.deliver(*busy.pop(name)[1])
    return crowd.counters.updates - before


@pytest.mark.parametrize(("slowness", "least_gain"), [(1, 1.9), (3, 1.25), (100, 0.85), (1e9, 0.85)])
def test_ppo_shares_its_batch_by_speed_and_waits_for_no_slow_or_hung_actor(slowness, least_gain):
    crowd = crowd_of(fast=0.02, other=0.02 * slowness)
    crowd.admit("fast")
    alone = simulate(crowd, 3.2) / 3.2
    crowd.admit("other")
    assert simulate(crowd, 16) / 16 > least_gain * alone


def test_a_slow_link_is_not_taken_for_a_late_actor():
    crowd = crowd_of(first=0.01, second=0.01)
    for name in crowd.column_seconds:
        crowd.admit(name)
    assert simulate(crowd, 30, link_seconds=1.6) >= 15
    assert crowd.counters.dropped_steps == 0


def test_an_actor_that_was_slow_for_a_while_gets_its_share_back():
    crowd = crowd_of(first=0.05, second=0.5)
    actors = [crowd.admit(name) for name in crowd.column_seconds]
    simulate(crowd, 4)
    crowd.column_seconds["second"] = 0.05
    simulate(crowd, 30)
    before = [actor.env_steps for actor in actors]
    simulate(crowd, 4)
    first, second = (actor.env_steps - steps for actor, steps in zip(actors, before, strict=True))
    assert second > first / 2


def test_a_replay_agent_uses_all_that_a_slow_actor_can_give():
    crowd = crowd_of("dqn", {"updates_per_step": 1e-3, "hidden": []}, fast=0.02, slow=0.5)
    _, slow = [crowd.admit(name) for name in crowd.column_seconds]
    simulate(crowd, 8)
    assert slow.acknowledged >= 7


def until_an_evaluation(crowd):
    while not any(actor.evaluation for actor in crowd.learner.pool.live.values()):
        simulate(crowd, 1e-6)
    return next(actor for actor in crowd.learner.pool.live.values() if actor.evaluation)


def result_for(job, each=1.0):
    return data.EvaluationResult(
        version=job.version, episodes=data.Episodes(count=job.episodes, return_sum=each * job.episodes)
    )


def test_evaluation_moves_from_a_slow_actor_to_a_fast_one_that_joins_later():
    crowd = crowd_of("dqn", {"eval_every_steps": 64, "hidden": []}, slow=0.1, fast=0.001)
    slow = crowd.admit("slow")
    assert until_an_evaluation(crowd) is slow
    fast = crowd.admit("fast")
    simulate(crowd, 1)
    assert (slow.evaluation, fast.evaluation is not None) == (None, True)


def test_after_two_evaluators_have_died_episodes_are_played_one_by_one_and_each_counts_once():
    crowd = crowd_of("dqn", {"eval_every_steps": 64, "eval_episodes": 3, "hidden": []}, **dict.fromkeys("abcde", 1e-3))
    seeds = set()
    for name, score in zip("abcde", [None, None, 1.0, 2.0, 6.0], strict=True):
        crowd.admit(name)
        job = (actor := until_an_evaluation(crowd)).evaluation
        assert job.episodes == (3 if score is None else 1)
        seeds.add(job.seed)
        for _ in range(3 if score else 0):  # a result is repeated until a reply no longer lists its job
            crowd.heartbeat(actor, evaluation=result_for(job, score))
        crowd.dispatch()
        crowd.learner.leave(control.LeaveRequest(actor_id=name, died=True))
    assert (crowd.learner.run.evaluations.record.latest.mean_return, len(seeds)) == (3, 3)
