"""A learning curve in bounded memory."""

from greenroom.proto.control_pb2 import Point

MOST_POINTS = 64


class Curve:
    """Means over bins of env steps, which double in width whenever the run outgrows them."""

    def __init__(self) -> None:
        self._width = 1
        self._bins: dict[int, tuple[int, float, int]] = {}  # the last steps, the sum and the count

    def add(self, env_steps: int, total: float, count: int = 1) -> None:
        while env_steps // self._width >= MOST_POINTS:
            narrow, self._bins, self._width = self._bins, {}, 2 * self._width
            for entry in narrow.values():
                self.add(*entry)
        latest, earlier_total, earlier_count = self._bins.get(env_steps // self._width, (0, 0.0, 0))
        self._bins[env_steps // self._width] = (max(latest, env_steps), earlier_total + total, earlier_count + count)

    def points(self) -> list[Point]:
        return [Point(env_steps=steps, mean_return=total / n) for steps, total, n in sorted(self._bins.values())]
