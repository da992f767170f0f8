"""The client's side of a learner's gRPC services."""

import logging
import random
import socket
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar

import grpc
from google.protobuf.message import Message

from greenroom.common import run_files
from greenroom.common.errors import GreenroomError, NoLearnerError, RefusedError, RunError, UsageError, printable
from greenroom.common.rpc.addresses import PROBE_SECONDS, Address, find_learner, is_address
from greenroom.common.rpc.credentials import CERTIFICATE_NAME, VARIABLE, Credentials, read_credentials
from greenroom.common.rpc.protocol import CHANNEL_OPTIONS, Published, assemble
from greenroom.common.system.logs import throttled
from greenroom.proto import control_pb2 as control
from greenroom.proto import control_pb2_grpc as services

log = logging.getLogger(__name__)

T = TypeVar("T")

CALL_SECONDS = 5.0
DOWNLOAD_SECONDS = 300.0
RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.2, 2.0
REMINDER_SECONDS = 10.0
_REFUSALS = (grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)


class Client:
    """A channel to one learner."""

    def __init__(self, address: Address, credentials: Credentials | None = None) -> None:
        self.address = address
        self._certificate = credentials.certificate if credentials else None
        self.metadata = (("authorization", f"Bearer {credentials.token}"),) if credentials else ()
        if self._certificate is None:
            self._channel = grpc.insecure_channel(str(address), CHANNEL_OPTIONS)
        else:
            options = [*CHANNEL_OPTIONS, ("grpc.ssl_target_name_override", CERTIFICATE_NAME)]
            tls = grpc.ssl_channel_credentials(self._certificate.encode())
            self._channel = grpc.secure_channel(str(address), tls, options)
        self.run = services.RunStub(self._channel)
        self.actors = services.ActorsStub(self._channel)

    @classmethod
    def find(cls, learner: str, credentials: Credentials | None = None) -> Self:
        """`learner` is `HOST:PORT`, or a run folder, whose own token then takes the place of `credentials`."""
        if (address := find_learner(learner)) is None:
            raise RunError(f"No learner is running in {learner}.")
        token = Path(learner).expanduser() / run_files.TOKEN
        return cls(address, read_credentials(token) if not is_address(learner) and token.exists() else credentials)

    def call(self, method: Any, request: Message, seconds: float | None = CALL_SECONDS) -> Any:
        """Raises `RefusedError` if the learner refuses the call, and `RunError` if it does not answer."""
        try:
            return method(request, timeout=seconds, metadata=self.metadata)
        except grpc.RpcError as error:
            raise self.explain(error) from None

    def status(self) -> control.Status:
        status: control.Status = self.call(self.run.GetStatus, control.StatusRequest())
        return status

    def snapshot(self, version: int = 0, best: bool = False) -> Published | None:
        """The newest snapshot, unless told otherwise; None if the learner does not hold the one asked for."""
        request = control.SnapshotRequest(version=version, best=best)
        try:
            return next(assemble(self.call(self.run.GetSnapshot, request, DOWNLOAD_SECONDS)), None)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.NOT_FOUND:
                return None
            raise self.explain(error) from None

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def explain(self, error: grpc.RpcError) -> GreenroomError:
        if error.code() in _REFUSALS:
            return RefusedError(printable(error.details() or "", 2000))
        if error.code() == grpc.StatusCode.UNIMPLEMENTED:
            return RefusedError(f"What answers at {self.address} is not a greenroom learner. Check the port.")
        if error.code() == grpc.StatusCode.UNAVAILABLE and (mismatch := self._tls_mismatch()):
            return RefusedError(f"The learner at {self.address} {mismatch}")
        return RunError(f"No learner answers at {self.address}. Check that it is running, and the host and port.")

    def _tls_mismatch(self) -> str | None:
        """gRPC reports a failed handshake as it does an absent server, so look at the certificate. Nothing is sent."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.set_alpn_protocols(["h2"])
        try:
            peer = self.address.listening().pair
            with socket.create_connection(peer, PROBE_SECONDS) as plain, context.wrap_socket(plain) as secure:
                theirs = ssl.DER_cert_to_PEM_cert(secure.getpeercert(binary_form=True) or b"")
        except OSError as error:
            if self._certificate is not None and getattr(error, "reason", "") == "WRONG_VERSION_NUMBER":
                return f"does not use credentials, so it is unverified. Leave out --credentials and {VARIABLE}."
            return None
        if self._certificate is None:
            return f"needs credentials. Pass its actor.json or reader.json with --credentials or {VARIABLE}."
        if theirs.split() != self._certificate.split():
            return "has other credentials than these. Use a file from the `greenroom credentials` folder that it uses."
        return None


def retry_pauses() -> Iterator[float]:
    """Exponential back-off with jitter, so that clients which lost a learner together do not return together."""
    rng = random.Random()
    longest = RETRY_SECONDS
    while True:
        yield rng.uniform(longest / 4, longest)
        longest = min(1.5 * longest, LONGEST_RETRY_SECONDS)


def call_until_answered(
    learner: str,
    credentials: Credentials | None,
    call: Callable[[Client], T],
    patience_seconds: float | None,
    pause: Callable[[float], object] = time.sleep,
) -> tuple[Client, T]:
    """Call until a learner answers. Each try has a new channel, since the last may be half-open or out of date."""
    started = time.monotonic()
    pauses = retry_pauses()
    while True:
        client = None
        try:
            client = Client.find(learner, credentials)
            return client, call(client)
        except GreenroomError as error:
            if client is not None:
                client.close()
            if isinstance(error, UsageError):
                raise
        now = time.monotonic()
        if patience_seconds is not None and now - started > patience_seconds:
            raise NoLearnerError(f"No learner answered at {learner} in {patience_seconds:g} s.")
        if now > started + 1.0:
            hint = "" if is_address(learner) else ", which is taken for a run folder since it is not HOST:PORT"
            text = f"Waiting for a learner at {learner}{hint}."
            log.info(text, extra=throttled(text, REMINDER_SECONDS))
        pause(next(pauses))


def as_plain_data(message: Message) -> dict[str, Any]:
    """Unlike protobuf's own JSON, this keeps 64-bit counts as numbers. An optional field that is not set is None."""
    plain: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if isinstance(value, Mapping):
            value = dict(value)
        elif field.message_type is not None:
            value = [as_plain_data(item) for item in value]
        plain[field.name] = None if field.has_presence and not message.HasField(field.name) else value
    return plain
