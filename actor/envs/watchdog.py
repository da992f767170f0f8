"""Detecting a call into an env that hangs."""


class Watchdog:
    """The acting thread enters it around each call into an env, and another thread polls `is_stuck`."""

    def __init__(self) -> None:
        self.timeout_seconds: float | None = None
        self._crossings = self._seen = 0

    def __enter__(self) -> None:
        self._crossings += 1

    def __exit__(self, *_: object) -> None:
        self._crossings += 1

    def move_on(self) -> None:
        """One call has ended and the next begins, within the same block."""
        self._crossings += 2

    def is_stuck(self) -> bool:
        """Whether one call has lasted since the previous poll."""
        before, self._seen = self._seen, self._crossings
        return self._seen == before and self._seen % 2 == 1
