"""A policy that follows a live learner's snapshots."""

import os
import time
import weakref
from typing import Any, Self

from greenroom.arguments import whole_number
from greenroom.common.errors import MalformedError, RunError, UsageError
from greenroom.common.policies.torch_state import default_torch_state
from greenroom.common.rpc.protocol import Published
from greenroom.common.rpc.sources import check_imports
from greenroom.common.snapshots import Snapshot
from greenroom.inference.policy import Built, TrainedPolicy
from greenroom.inference.subscribe import seconds, watch

CLOSE_SECONDS = 2.0


class Builder:
    """Builds a new module for each snapshot, so that a call in progress never sees a mix of old and new weights."""

    def __init__(self, allow_imports: bool) -> None:
        self._allow_imports = allow_imports
        self._pattern: Built | None = None

    def __call__(self, published: Published) -> Built:
        try:
            snapshot = Snapshot.decode(published.data)
            if self._pattern is None or self._pattern.info.policy != snapshot.info.policy:
                check_imports(snapshot.info, self._allow_imports)
                self._pattern = Built.of(snapshot)
            with default_torch_state():
                module = snapshot.build_like(self._pattern.module)
        except MalformedError as error:
            raise UsageError(f"Cannot load the learner's policy: {error}.") from None
        return Built(snapshot.info, module, published.published_at)


class FollowedPolicy(TrainedPolicy):
    """A background thread receives and builds snapshots. A call only picks up the latest that is ready."""

    def __init__(
        self,
        learner: str,
        which: str,
        hold: bool,
        min_interval: float,
        timeout: float | None,
        credentials: str | os.PathLike[str] | None,
        allow_imports: bool,
    ) -> None:
        subscriber = watch(learner, which, min_interval, timeout, credentials, Builder(allow_imports))
        self._subscriber = subscriber
        self._hold = hold
        self._close = weakref.finalize(self, subscriber.close, CLOSE_SECONDS)
        assert subscriber.newest is not None
        super().__init__(subscriber.newest, allow_imports or os.path.isdir(learner))  # noqa: PTH112

    @property
    def age(self) -> float:
        """Seconds since the learner published the weights that act. The two machines' clocks need not agree."""
        return time.monotonic() - self._current().published_at

    @property
    def connected(self) -> bool:
        """Whether its run's learner is answering."""
        return self._subscriber.connected

    def wait_for(self, version: int, timeout: float | None = 30.0) -> None:
        """Wait until this version or a later one has arrived. With `hold`, it acts from the next `reset()`."""
        subscriber = self._subscriber
        wanted = whole_number("version", version, 0, 2**63)
        timeout = None if timeout is None else seconds("The time-out", timeout)
        if subscriber.wait_for(wanted, timeout, lambda: subscriber.run_finished) is None:
            cause = f" {subscriber.problem}" if subscriber.problem else ""
            cause = " The run has finished." if subscriber.run_finished else cause
            raise RunError(f"Version {wanted:,} has not come: the newest is {subscriber.version:,}.{cause}")

    def reset(self, envs: Any = None) -> None:
        super().reset(envs)
        if envs is None:
            self._built = self._subscriber.newest or self._built

    def close(self) -> None:
        """Stop following. It goes on acting with the weights that it has."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _current(self) -> Built:
        return self._built if self._hold else self._subscriber.newest or self._built
