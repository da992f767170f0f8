"""No number that an admitted actor sends can stop a live learner."""

import random

import pytest

import greenroom
from greenroom import UsageError
from greenroom.proto import control_pb2 as control
from greenroom.proto import data_pb2 as data
from support.envs import Sampled, named
from support.light_actor import LightActor
from support.processes import Client, flags, wait_for_status, wait_until
from support.rig import small

FLOATS = [float("nan"), float("inf"), -1.0, 1e-30, 3e38]
EXTREMES = {
    "UINT32": [0, 1, 2**32 - 1],
    "UINT64": [0, 1, 2**63, 2**64 - 1],
    "FLOAT": FLOATS,
    "DOUBLE": [*FLOATS, 1e308],
}
EXTREMES |= {"STRING": ["", "\x1b[2J" * 999], "BOOL": [True]}


def edits(message):
    """For each field at any depth and each extreme value, a function that sets it."""
    for field in message.DESCRIPTOR.fields:
        if field.name == "info":
            yield from (lambda x, edit=edit: edit(x.info["\x1b"]) for edit in edits(data.Total()))
        elif field.message_type is not None and not field.is_repeated:
            inner = edits(getattr(message, field.name))
            yield from (lambda x, edit=edit, name=field.name: edit(getattr(x, name)) for edit in inner)
        elif field.name not in ("actor_id", "sequence", "sent") and not field.is_repeated:
            (kind,) = (name for name in EXTREMES if field.type == getattr(field, f"TYPE_{name}"))
            yield from (lambda x, name=field.name, value=value: setattr(x, name, value) for value in EXTREMES[kind])


@pytest.mark.parametrize("algo", ["dqn", pytest.param("impala", marks=pytest.mark.slow)])
def test_every_field_of_a_header_and_of_an_admission_at_its_extremes(algo, processes):
    settings = small(algo, steps="1e9", eval_every_steps=20, hidden=[])
    learner = processes.start(
        "learner", named("Sampled"), f"--algo={algo}", "--bind=127.0.0.1:0", "--run-dir=run", *flags(**settings)
    )
    wait_for_status("run", bool)
    with Client.find("run") as client:
        actor, rng, version = LightActor(client, Sampled()), random.Random(0), 0
        each = list(edits(data.Header()))
        for chosen in [*([edit] for edit in each for _ in range(2)), *(rng.sample(each, 4) for _ in range(100))]:
            header = data.Header(sequence=actor.outbox.sent + 1, columns=1, episodes=data.Episodes(count=1))
            header.evaluation.version, header.evaluation.episodes.count = version, 1
            for edit in chosen:
                edit(header)
            actor.outbox.heartbeat()
            actor.outbox.send(header, actor.chunk)
            while not actor.is_settled:
                assert learner.process.poll() is None, learner.stderr
                version = max([version, *(reply.evaluation.version for reply in actor.outbox.replies(0.1))])
        for number, edit in enumerate(edits(control.AdmitRequest())):
            request = control.AdmitRequest()
            request.CopyFrom(actor.request)
            request.actor_id = str(number)
            edit(request)
            try:
                client.call(client.actors.Admit, request, 60)
            except UsageError as error:
                assert "\x1b" not in str(error)  # noqa: PT017
            else:
                assert request.acknowledged < 2**63
        status = wait_until(client.status)
        actor.leave()
    assert 0 < status.refused_chunks < actor.outbox.sent
    assert status.episodes <= actor.outbox.sent
    learner.process.terminate()
    assert "\x1b" not in learner.ends_with(143).stdout
    assert greenroom.Run("run").summary["status"] == "interrupted"
