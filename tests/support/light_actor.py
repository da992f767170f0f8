"""An actor that speaks the real protocol and sends the same made-up chunk for every credit. It needs no thread."""

import secrets

import numpy as np

from greenroom.actor.envs.describe import describe
from greenroom.actor.link.outbox import Outbox
from greenroom.common.chunks import Layout
from greenroom.common.rpc.protocol import PROTOCOL_VERSION
from greenroom.proto import control_pb2 as control
from greenroom.proto import data_pb2 as data


class LightActor:
    def __init__(self, client, env, envs=1):
        self.client, self.id, self.steps_sent = client, secrets.token_hex(8), {0: 0}
        joined = client.call(client.actors.Join, control.JoinRequest(protocol_version=PROTOCOL_VERSION), 60)
        spaces = describe(env).model_dump_json()
        self.request = control.AdmitRequest(actor_id=self.id, run_id=joined.run_id, spaces_json=spaces, envs=envs)
        self.outbox = Outbox(self.id)
        self.enter()
        self.layout = layout = Layout.parse(self.admission.layout_json)
        self.chunk = {
            name: np.zeros((layout.height(name), envs, *x.shape), x.dtype) for name, x in layout.cells().items()
        }

    @property
    def steps_acknowledged(self):
        return self.steps_sent[self.outbox.acknowledged]

    @property
    def is_settled(self):
        return self.outbox.acknowledged == self.outbox.sent

    def enter(self):
        self.request.acknowledged = self.outbox.acknowledged
        self.admission = self.client.call(self.client.actors.Admit, self.request, 60)
        self.outbox.connect(self.client.address.host, self.admission)

    def turn(self, wait_seconds=0.0, sending=True):
        """Answer the credits that have come. False once the run is over."""
        for reply in list(self.outbox.replies(wait_seconds)):
            if reply.finished:
                return False
            if reply.rejoin:
                self.enter()
            for credit in reply.credits:
                if sending and credit.sequence == self.outbox.sent + 1:
                    self.steps_sent[credit.sequence] = (
                        self.steps_sent[self.outbox.sent] + credit.columns * self.layout.stride
                    )
                    header = data.Header(
                        sequence=credit.sequence, columns=credit.columns, policy_version=credit.min_version
                    )
                    self.outbox.send(
                        header, {name: np.ascontiguousarray(x[:, : credit.columns]) for name, x in self.chunk.items()}
                    )
        return True

    def leave(self, politely=True):
        if politely:
            self.client.call(self.client.actors.Leave, control.LeaveRequest(actor_id=self.id), 60)
        self.outbox.close()
