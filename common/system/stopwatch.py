"""Where a thread's time goes."""

import time
from collections import defaultdict


class Stopwatch:
    """Every moment counts towards exactly one activity."""

    def __init__(self, activity: str) -> None:
        self._seconds: dict[str, float] = defaultdict(float)
        self._activity, self._since = activity, time.perf_counter()

    def switch_to(self, activity: str) -> None:
        now = time.perf_counter()
        self._seconds[self._activity] += now - self._since
        self._activity, self._since = activity, now

    def totals(self) -> dict[str, float]:
        self.switch_to(self._activity)
        return dict(self._seconds)

    def lap(self) -> dict[str, float]:
        """Return the totals, and reset them."""
        totals = self.totals()
        self._seconds.clear()
        return totals
