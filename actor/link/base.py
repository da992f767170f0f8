"""What an actor needs from a learner, whether that is across a network or in the same process."""

from typing import Protocol

from greenroom.common.rpc.protocol import Published
from greenroom.common.spaces import Arrays
from greenroom.proto import control_pb2 as control
from greenroom.proto import data_pb2 as data


class RunOver(Exception):
    """The run has ended. Any method of a link may raise it."""


class Link(Protocol):
    def join(self) -> control.Assignment: ...

    def admit(self, request: control.AdmitRequest) -> control.Admission:
        """The link adds the actor's id and name to the request."""

    def next_job(self) -> data.Credit | data.EvaluationJob:
        """Wait for a job. Credits come first, because the learner may be waiting for their chunks."""

    def newest(self, min_version: int) -> Published:
        """Wait for a snapshot of this version or a later one."""

    def exact(self, version: int) -> Published | None:
        """The snapshot of this version, or None if the learner no longer holds it."""

    def send(self, header: data.Header, chunk: Arrays) -> None: ...

    def report(self, result: data.EvaluationResult) -> None: ...

    def check_in(self) -> None:
        """Raise if the run has ended or the link has failed. It is called at every step."""
