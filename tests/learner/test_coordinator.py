"""Credits, leases and acknowledgements, without sockets or a real clock."""

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from greenroom import UsageError
from greenroom.actor.envs.describe import describe
from greenroom.common.rpc.protocol import LEASE_SECONDS
from greenroom.common.snapshots import Snapshot
from greenroom.learner.actor_pool import MAX_ACTORS, REMEMBERED_ACTORS, ActorPool
from greenroom.learner.actor_state import ActorState
from greenroom.proto import control_pb2 as control
from greenroom.proto import data_pb2 as data
from support.crowd import Crowd
from support.envs import Sampled
from support.rig import small


def take_random_turns(crowd, members, seed, check):
    rng = np.random.default_rng(seed)
    for _ in range(100_000):
        crowd.dispatch()
        if crowd.learner.over:
            return
        member = members[rng.integers(len(members))]
        if member.credits and rng.random() < 0.7:
            crowd.deliver(*crowd.collect(member))
        else:
            crowd.train()
        check()
    pytest.fail("the run is stuck")


fleets = st.lists(st.integers(1, 5), min_size=1, max_size=5)


@settings(max_examples=15)
@given(fleet=fleets, ratio=st.sampled_from([0.01, 0.1, 0.3]), seed=st.integers(0, 99))
def test_the_limiter_holds_updates_per_step_from_both_sides_whatever_the_fleet(fleet, ratio, seed):
    crowd = Crowd("dqn", **small("dqn", updates_per_step=ratio, steps=400, hidden=[], replay_capacity=1000))
    members = [crowd.admit(f"actor {index}", envs) for index, envs in enumerate(fleet)]

    def check():
        lead = crowd.counters.env_steps - 40 - crowd.counters.updates / ratio
        assert crowd.counters.updates == 0 or lead > -1e-6
        assert lead <= 2 * max(*fleet, 2) * 8 + 1 / ratio

    take_random_turns(crowd, members, seed, check)
    assert crowd.counters.updates == int(ratio * (400 - 40) + 1e-9)
    assert 400 <= crowd.counters.env_steps < 400 + 8


@settings(max_examples=15)
@given(fleet=fleets, seed=st.integers(0, 99))
def test_ppo_gets_the_same_batches_with_no_lag_whatever_the_fleet(fleet, seed):
    crowd = Crowd("ppo", **small("ppo", rollout_envs=4, rollout_steps=4, batch_size=16, epochs=1, steps=100))
    members = [crowd.admit(f"actor {index}", envs) for index, envs in enumerate(fleet)]
    take_random_turns(crowd, members, seed, lambda: None)
    status = crowd.learner.status()
    assert (status.policy_lag, status.dropped_steps, status.replay_size) == (0, 0, 0)
    assert 100 <= status.env_steps < 100 + 16


@pytest.mark.parametrize("bound", [2, 6])
def test_impala_acts_while_it_learns_and_drops_what_is_older_than_its_bound(bound):
    crowd = Crowd("impala", **small("impala", max_lag_updates=bound, steps=10_000))
    slow, fast = crowd.admit("slow"), crowd.admit("fast")
    crowd.dispatch()
    assert sum(credit.columns for member in (slow, fast) for credit in member.credits) > 2
    header, frames = crowd.collect(slow)
    slow.credits.clear()  # as when its lease runs out
    for lag, dropped in ((bound, False), (bound + 1, True)):
        header.sequence, header.policy_updates = slow.acknowledged + 1, 100 - lag
        crowd.counters.updates = 100
        crowd.deliver(header, frames)
        assert bool(crowd.counters.dropped_steps) == dropped


@pytest.mark.parametrize(("actors", "spares_snapshots"), [(1, True), (3, False)])
def test_impala_makes_fewer_snapshots_only_for_a_fleet_that_it_would_not_make_drop_steps(actors, spares_snapshots):
    crowd = Crowd("impala", **small("impala", steps=10_000))
    members, behind = [crowd.admit(str(index)) for index in range(actors)], set()
    for member in members * 12:
        crowd.dispatch()
        behind.add(crowd.counters.updates - crowd.learner.run.publisher.info.updates)
        if member.credits:
            crowd.deliver(*crowd.collect(member))
        crowd.train()
    assert (behind, crowd.counters.dropped_steps) == ({0, 1} if spares_snapshots else {0}, 0)


def test_a_chunk_that_is_sent_twice_counts_once_and_a_gap_asks_for_a_resend():
    crowd = Crowd("dqn", **small("dqn"))
    member = crowd.admit("a")
    crowd.dispatch()
    header, frames = crowd.collect(member)
    crowd.deliver(header, frames)
    steps = crowd.counters.env_steps
    assert crowd.deliver(header, frames) is member
    header.sequence = 3
    assert crowd.deliver(header, frames) is None
    assert crowd.heartbeat(member, sent=2) is None
    assert (crowd.counters.env_steps, member.acknowledged) == (steps, 1)


def test_a_malformed_chunk_is_acknowledged_counted_and_refunded():
    crowd = Crowd("ppo", **small("ppo"))
    member = crowd.admit("a")
    crowd.dispatch()
    header, frames = crowd.collect(member)
    crowd.deliver(header, frames[1:])
    crowd.dispatch()
    assert (crowd.counters.refused_chunks, crowd.counters.env_steps) == (1, 0)
    assert (member.reply().acknowledged, [credit.sequence for credit in member.credits]) == (1, [2])


def test_a_silent_actors_credit_goes_to_another_and_heartbeats_keep_a_slow_ones():
    crowd = Crowd("ppo", **small("ppo"))
    slow, frozen = crowd.admit("slow"), crowd.admit("frozen")
    crowd.dispatch()
    assert [[credit.columns for credit in member.credits] for member in (slow, frozen)] == [[1], [1]]
    for _ in range(100):
        crowd.now += LEASE_SECONDS / 2
        crowd.heartbeat(slow)
        crowd.dispatch()
    assert [credit.sequence for credit in slow.credits] == [1, 2]
    assert [actor.id for actor in crowd.learner.status().actors] == ["slow"]
    assert crowd.heartbeat(frozen) is frozen


def test_an_evaluation_is_credited_to_its_snapshot_and_outlives_the_actor_that_held_it():
    crowd = Crowd("dqn", **small("dqn", eval_every_steps=64, steps=1000))
    first, second = crowd.admit("first"), crowd.admit("second")
    while first.evaluation is None:
        crowd.dispatch()
        for member in (first, second):
            if member.credits and first.evaluation is None:
                crowd.deliver(*crowd.collect(member))
                crowd.train()
    steps = crowd.counters.env_steps
    crowd.learner.leave(control.LeaveRequest(actor_id="first"))
    crowd.dispatch()
    crowd.deliver(*crowd.collect(second))
    result = data.EvaluationResult(version=second.evaluation.version, episodes=data.Episodes(count=2, return_sum=7))
    crowd.heartbeat(second, evaluation=result)
    evaluations = crowd.learner.run.evaluations
    best = evaluations.record.best
    assert (best.mean_return, best.env_steps, second.evaluation) == (3.5, steps, None)
    assert steps < crowd.counters.env_steps
    crowd.learner.run.checkpointer.wait()
    assert (crowd.folder.path / "best.safetensors").read_bytes() == evaluations.best_snapshot.data


def test_a_run_that_stops_at_a_return_publishes_the_weights_that_reached_it_last():
    crowd = Crowd("dqn", **small("dqn", eval_every_steps=64, steps=1000, stop_at_return=3))
    actors = [crowd.admit("first"), crowd.admit("second")]
    run = crowd.learner.run
    while run.evaluations.pending is None or run.publisher.latest is run.evaluations.pending.snapshot:
        crowd.dispatch()
        for actor in (actor for actor in actors if actor.credits):
            crowd.deliver(*crowd.collect(actor))
        crowd.train()
    scored, newer = run.evaluations.pending.snapshot, run.publisher.latest
    result = data.EvaluationResult(version=scored.version, episodes=data.Episodes(count=2, return_sum=7))
    crowd.heartbeat(actors[0], evaluation=result)
    assert run.publisher.latest.version > newer.version
    assert (crowd.folder.path / "last.safetensors").read_bytes() == run.publisher.latest.data
    np.testing.assert_equal(*(Snapshot.decode(x.data).weights for x in (scored, run.publisher.latest)))


def test_an_actor_with_another_env_or_protocol_is_turned_away_with_the_difference():
    crowd = Crowd("dqn", **small("dqn"))
    crowd.admit("first")
    other = describe(Sampled(spaces.Box(0, 1e7, (3,)), spaces.Discrete(9))).model_dump_json()
    with pytest.raises(UsageError, match="the action is 9 choices, not 4 choices"):
        crowd.admit("second", spaces_json=other)
    with pytest.raises(UsageError, match="speaks protocol 99 and the learner speaks 1"):
        crowd.learner.join(control.JoinRequest(protocol_version=99))
    assert not crowd.learner.over


def test_the_fleet_has_a_limit_and_remembers_a_bounded_number_of_absent_actors():
    fleet = ActorPool(credits_per_actor=2)
    for index in range(REMEMBERED_ACTORS + MAX_ACTORS + 10):
        member = ActorState(str(index), "", 1, 0)
        fleet.renew_lease(member, 0.0)
        if index < REMEMBERED_ACTORS + 10:
            fleet.dismiss(member)
    assert (len(fleet.live), len(fleet.absent)) == (MAX_ACTORS, REMEMBERED_ACTORS)
    with pytest.raises(UsageError, match="1,024 actors, which is the limit"):
        fleet.renew_lease(ActorState("one more", "", 1, 0), 0.0)
