"""The client's side of a learner's gRPC services."""

from typing import Any, Self

import grpc
from google.protobuf.message import Message

from greenroom.common.addresses import Address
from greenroom.common.errors import GreenroomError, RunError, UsageError, printable
from greenroom.common.protocol import CHANNEL_OPTIONS, Published, assemble
from greenroom.proto import control_pb2 as control
from greenroom.proto import control_pb2_grpc as services

CALL_SECONDS = 5.0
DOWNLOAD_SECONDS = 300.0


def as_plain_data(message: Message) -> dict[str, Any]:
    """Unlike protobuf's own JSON, this keeps 64-bit counts as numbers. An optional field that is not set is None."""
    plain: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.message_type is not None:
            value = [as_plain_data(item) for item in value]
        plain[field.name] = None if field.has_presence and not message.HasField(field.name) else value
    return plain


class Client:
    """A channel to one learner."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self._channel = grpc.insecure_channel(str(address), options=CHANNEL_OPTIONS)
        self.run = services.RunStub(self._channel)
        self.actors = services.ActorsStub(self._channel)

    def status(self) -> control.Status:
        try:
            status: control.Status = self.run.GetStatus(control.StatusRequest(), timeout=CALL_SECONDS)
        except grpc.RpcError as error:
            raise self.explain(error) from None
        return status

    def snapshot(self, version: int = 0, best: bool = False) -> Published | None:
        """The newest snapshot, unless told otherwise; None if the learner does not hold the one asked for."""
        request = control.SnapshotRequest(version=version, best=best)
        try:
            return next(assemble(self.run.GetSnapshot(request, timeout=DOWNLOAD_SECONDS)), None)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.NOT_FOUND:
                return None
            raise self.explain(error) from None

    def explain(self, error: grpc.RpcError) -> GreenroomError:
        if error.code() == grpc.StatusCode.FAILED_PRECONDITION:
            return UsageError(printable(error.details() or "", 2000))
        if error.code() == grpc.StatusCode.UNIMPLEMENTED:
            return UsageError(f"What answers at {self.address} is not a greenroom learner. Check the port.")
        return RunError(f"No learner answers at {self.address}. Check that it is running, and the host and port.")

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
