"""Callbacks of a run: the user's `on_metrics`, the metrics endpoint and the health file."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from greenroom.common.rpc.addresses import Address
from greenroom.common.system.signals import StopRequest
from greenroom.display.live import Display
from greenroom.launch.health import HealthFile

if TYPE_CHECKING:
    from greenroom.proto.control_pb2 import Status

log = logging.getLogger(__name__)


class MetricsCallback:
    """The user's callback. If it returns False or raises, the run saves and stops."""

    def __init__(self, callback: Callable[[dict[str, Any]], object] | None, stop: StopRequest) -> None:
        self._callback, self._stop = callback, stop
        self.error: Exception | None = None

    def __call__(self, line: dict[str, Any]) -> None:
        if self._callback is None or self.error is not None:
            return
        try:
            answer = self._callback(line)
        except Exception as error:
            self.error, answer = error, False
        if type(answer).__name__ == "bool" and not answer:  # NumPy's too
            self._stop.by_callback = True


@contextmanager
def status_callback(display: Display, metrics_bind: str | None) -> Iterator[Callable[["Status"], None]]:
    """A function that gives a status to the display, the health file and Prometheus."""
    health_file, server = HealthFile(), None
    if metrics_bind:
        from greenroom.learner.monitoring.prometheus import MetricsServer

        server = MetricsServer(Address.parse(metrics_bind))
        log.info(f"Serving metrics at http://{server.address}/metrics.")

    def show(status: "Status") -> None:
        health_file()
        display.show(status)
        if server is not None:
            server.status = status

    with closing(server) if server else nullcontext():
        yield show
