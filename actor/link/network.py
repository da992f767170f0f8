"""An actor's link to a learner in another process: gRPC to join and for snapshots, ZMQ for chunks and jobs."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any

from greenroom.actor.link.base import RunOver
from greenroom.actor.link.outbox import Outbox
from greenroom.actor.messages import ActorConfig
from greenroom.common.errors import GreenroomError, MalformedError, RunError
from greenroom.common.rpc.addresses import absolute
from greenroom.common.rpc.client import RETRY_SECONDS, Client, call_until_answered
from greenroom.common.rpc.features import FEATURES
from greenroom.common.rpc.protocol import HEARTBEAT_SECONDS, PROTOCOL_VERSION, Published
from greenroom.common.rpc.subscriber import Subscriber
from greenroom.common.spaces import Arrays
from greenroom.proto import control_pb2 as control
from greenroom.proto import data_pb2 as data

log = logging.getLogger(__name__)

FLUSH_SECONDS = 2.0


class EnvSettingsChanged(Exception):
    """The learner has resumed with other env settings, so this actor must rebuild its envs."""


class NetworkLink:
    """The acting thread uses the socket when it has something to send or waits for a job. In between, a second
    thread keeps the lease alive, however slow the env is."""

    def __init__(self, config: ActorConfig, on_first_delivery: Callable[[], None] = lambda: None) -> None:
        self.has_delivered = False
        """The learner has acknowledged a chunk, or has been sent the result of an evaluation."""
        self._on_first_delivery = on_first_delivery
        self._config = config
        self._learner = absolute(config.learner)
        self._client: Client | None = None
        self._subscriber: Subscriber[Published] | None = None
        self._outbox = Outbox(config.actor_id)
        self._request = control.AdmitRequest(actor_id=config.actor_id, name=f"{socket.gethostname()}/{os.getpid()}")
        self._reply = data.Reply()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._heartbeat_thread = threading.Thread(target=self._keep_alive, name="heartbeat", daemon=True)
        self._ending: Exception | None = None
        self._env_settings: int | None = None

    def join(self) -> control.Assignment:
        request = control.JoinRequest(protocol_version=PROTOCOL_VERSION, features=FEATURES)
        request.actor_id, request.name = self._request.actor_id, self._request.name
        assignment: control.Assignment = self._call_until_answered("Join", request)
        self._request.run_id = assignment.run_id
        return assignment

    def admit(self, request: control.AdmitRequest) -> control.Admission:
        self._request.MergeFrom(request)
        admission = self._request_admission()
        self._request.envs, self._request.next_env_index = admission.envs, admission.next_env_index
        self._heartbeat_thread.start()
        log.info(f"Joined run {self._request.run_id} with {admission.envs} envs.")
        return admission

    def next_job(self) -> data.Credit | data.EvaluationJob:
        wait_seconds = 0.0
        while True:
            with self._lock:
                self.check_in()
                self._exchange(wait_seconds)
                for credit in self._reply.credits:
                    if credit.sequence == self._outbox.sent + 1:
                        return credit
                if self._reply.HasField("evaluation") and self._outbox.result is None:
                    return self._reply.evaluation
            wait_seconds = HEARTBEAT_SECONDS / 2

    def newest(self, min_version: int) -> Published:
        while True:
            self.check_in()
            assert self._subscriber is not None
            if published := self._subscriber.wait_for(min_version, HEARTBEAT_SECONDS):
                return published
            with self._lock:  # sleeps while the other thread reconnects, since the closed subscriber does not wait
                pass

    def exact(self, version: int) -> Published | None:
        assert self._client is not None
        with suppress(RunError, MalformedError, ValueError):  # ValueError: the other thread has closed this client
            if published := self._client.snapshot(version):
                return published
        time.sleep(RETRY_SECONDS)  # the next reply withdraws the job, or the silence shows that the learner is gone
        return None

    def send(self, header: data.Header, chunk: Arrays) -> None:
        with self._lock:
            self._outbox.send(header, chunk)

    def report(self, result: data.EvaluationResult) -> None:
        with self._lock:
            self._outbox.result = result
            self._outbox.heartbeat()
        self._note_delivery()

    def check_in(self) -> None:
        if self._ending is not None:
            raise self._ending

    def leave(self) -> None:
        """Flush the unacknowledged chunks, tell the learner, and close."""
        self._closed.set()
        if self._heartbeat_thread.ident is not None:
            self._heartbeat_thread.join(FLUSH_SECONDS)
            if self._heartbeat_thread.is_alive():
                return  # it is still calling a learner that does not answer
            if self._ending is None:
                self._outbox.flush(FLUSH_SECONDS)
        if self._client is not None and self._request.run_id:
            with suppress(GreenroomError, ValueError):
                request = control.LeaveRequest(actor_id=self._config.actor_id)
                self._client.call(self._client.actors.Leave, request, FLUSH_SECONDS)
        self._disconnect()
        self._outbox.close()

    def _keep_alive(self) -> None:
        while not self._closed.wait(HEARTBEAT_SECONDS / 2) and self._ending is None:
            if self._lock.acquire(blocking=False):
                try:
                    self._exchange(0)
                except Exception as error:  # the acting thread raises it
                    self._ending = error
                finally:
                    self._lock.release()

    def _exchange(self, wait_seconds: float) -> None:
        rejoin = False
        for reply in self._outbox.replies(wait_seconds):
            if reply.finished:
                self._ending = RunOver()
                raise self._ending
            self._reply = reply
            rejoin |= reply.rejoin
        if self._outbox.acknowledged:
            self._note_delivery()
        result = self._outbox.result
        if result is not None and result.version != self._reply.evaluation.version:
            self._outbox.result = None
        if rejoin or self._outbox.silent:
            self._request_admission()

    def _note_delivery(self) -> None:
        if not self.has_delivered:
            self.has_delivered = True
            self._on_first_delivery()  # at once, since the env may crash before the next heartbeat

    def _request_admission(self) -> control.Admission:
        self._request.acknowledged = self._outbox.acknowledged
        admission: control.Admission = self._call_until_answered("Admit", self._request)
        request = control.WatchRequest(run_id=self._request.run_id, actor_id=self._request.actor_id)
        client = self._client
        assert client is not None
        self._subscriber = Subscriber(lambda: nullcontext(client), request, lambda x: x)
        self._reply = data.Reply()
        admission.data_port = self._config.data_port or admission.data_port
        if self._outbox.unanswered_sockets == 2:
            log.warning(
                f"The learner answers at {client.address}, but not on its data port, {admission.data_port}. "
                "Open that port too or, if it is remapped, name it with --data-port."
            )
        self._outbox.connect(client.address.host, admission)
        if self._env_settings not in (None, admission.env_settings):
            self._outbox.flush(FLUSH_SECONDS)
            raise EnvSettingsChanged
        self._env_settings = admission.env_settings
        return admission

    def _call_until_answered(self, method: str, request: Any) -> Any:
        def call(client: Client) -> Any:
            return client.call(getattr(client.actors, method), request)

        def pause(seconds: float) -> None:
            if self._closed.wait(seconds):
                raise RunOver

        self._disconnect()
        config = self._config
        self._client, answer = call_until_answered(
            self._learner, config.credentials, call, config.patience_seconds, pause
        )
        if answer.finished:
            raise RunOver
        return answer

    def _disconnect(self) -> None:
        if self._subscriber is not None:
            self._subscriber.close()
        if self._client is not None:
            self._client.close()
