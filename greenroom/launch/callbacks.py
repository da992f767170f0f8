"""Those who hear how a run stands, besides its display."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from greenroom.common.rpc.addresses import Address
from greenroom.common.system.signals import StopRequest
from greenroom.display.live import Display
from greenroom.launch.health import HealthFile

if TYPE_CHECKING:
    from greenroom.proto.control_pb2 import Status


class Tracker:
    """The user's callback. Whether it says False or raises, the run stops in good order first."""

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
            self._stop.by_the_caller = True


class Monitored(Display):
    """A display, with the other places that hear how the run stands: the health file and Prometheus."""

    def __init__(self, display: Display, metrics_bind: str | None) -> None:
        self._display, self._pulse, self._metrics = display, HealthFile(), None
        if metrics_bind:
            from greenroom.learner.monitoring.prometheus import MetricsServer

            self._metrics = MetricsServer(Address.parse(metrics_bind))
            self.say(f"Serving metrics at http://{self._metrics.address}/metrics.")

    def say(self, text: str) -> None:
        self._display.say(text)

    def show(self, status: "Status") -> None:
        self._pulse()
        self._display.show(status)
        if self._metrics is not None:
            self._metrics.status = status

    def close(self) -> None:
        self._display.close()
        if self._metrics is not None:
            self._metrics.close()
