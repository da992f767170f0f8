"""The seam between the trainer and stored experience."""

from typing import NamedTuple, Protocol

from greenroom.common.spaces import Array, Arrays
from greenroom.learner.windows import Windows


class Draw(NamedTuple):
    windows: Windows
    progress: float
    """The fraction of the run that was done before these updates."""
    keys: Array | None = None
    """Identify the windows in `Store.feedback`."""


class Store(Protocol):
    on_policy: bool
    """Data is used once, and must meet the same observation statistics as the actor that collected it."""
    capacity: int
    """In env steps; 0 if data is not kept."""
    kept_columns: int
    """How many of the latest columns a resume needs."""

    @property
    def size(self) -> int:
        """The env steps that it holds."""

    def add(self, chunk: Arrays, policy_updates: int) -> None: ...

    def sample(self, batches: int, progress: float) -> Draw:
        """At least one batch, and at most `batches`."""

    def feedback(self, keys: Array, priorities: Array) -> None: ...

    def state(self) -> Arrays:
        """What a checkpoint keeps."""

    def restore(self, state: Arrays, columns_since: int) -> None:
        """Called after the kept columns have been added again, of which `columns_since` came after the checkpoint."""
