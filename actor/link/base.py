"""What an actor needs from a learner, whether that is across a network or in the same process."""

from typing import Protocol

from greenroom.common.rpc.protocol import Published
from greenroom.common.spaces import Arrays
from greenroom.proto import control_pb2 as control
from greenroom.proto import data_pb2 as data


class RunOver(Exception):
    """There is nothing more to do. Any method of a link may raise it."""


class Link(Protocol):
    def join(self) -> control.Assignment: ...

    def admit(self, request: control.AdmitRequest) -> control.Admission:
        """The link fills in who is asking."""

    def next_job(self) -> data.Credit | data.EvaluationJob:
        """Wait for one. Credits come first, because the learner may be waiting for their chunks."""

    def newest(self, min_version: int) -> Published:
        """Wait for a snapshot that is at least this new."""

    def exact(self, version: int) -> Published | None:
        """None if the learner no longer holds it."""

    def send(self, header: data.Header, chunk: Arrays) -> None: ...

    def report(self, result: data.EvaluationResult) -> None: ...

    def check_in(self) -> None:
        """Raise if the job in hand has become pointless. It is called at every step."""
