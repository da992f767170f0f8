"""Turning the policy that is being trained into snapshots."""

from collections.abc import Callable

import numpy as np

from greenroom.common.errors import RunError, UsageError
from greenroom.common.policies.base import Policy
from greenroom.common.rpc.protocol import MAX_SNAPSHOT_BYTES, Published
from greenroom.common.snapshots import Snapshot, SnapshotInfo, state_dict_cpu
from greenroom.learner.config.run_settings import RunSettings
from greenroom.learner.counters import Counters

LARGEST_WEIGHT = 1e6  # no working network has one, and a few layers of them overflow


class DivergedError(RunError):
    def __init__(self, what: str, updates: int) -> None:
        super().__init__(
            f"Training has diverged: after {updates:,} updates, {what} is non-finite or huge (NaN, infinite or on the "
            "way there). These weights were not published or saved. Lower learning_rate."
        )


class Publisher:
    def __init__(
        self,
        policy: Policy,
        run: RunSettings,
        counters: Counters,
        run_id: str,
        first_version: int,
        reward_units: Callable[[], dict[str, float]] = dict,
    ) -> None:
        self._reward_units = reward_units
        self._policy, self._counters = policy, counters
        self._trained = [name for name, _ in policy.named_parameters()]
        self.info = SnapshotInfo(
            run_id=run_id,
            version=first_version - 1,
            env_steps=0,
            updates=0,
            algo=run.algo,
            env=run.env,
            env_args=run.env_args,
            eval_env_args=run.eval_env_args,
            wrappers=run.wrappers,
            images=run.images,
            eval_max_steps=run.eval_max_steps,
            policy=policy.spec,
        )
        self.latest = self.publish()
        if len(self.latest.data) > MAX_SNAPSHOT_BYTES:
            raise UsageError(f"The policy takes more than the limit of {MAX_SNAPSHOT_BYTES:,} bytes. Shrink hidden.")

    def at_most_behind(self, updates: int) -> Published:
        """The latest snapshot, after publishing a new one if it was more than `updates` updates old."""
        return self.publish() if self._counters.updates - self.info.updates > updates else self.latest

    def republish(self, published: Published) -> Published:
        """Older weights under a new version, so that followers go back to them."""
        snapshot, version = Snapshot.decode(published.data), self.info.version + 1
        self.info = snapshot.info.model_copy(update={"version": version})
        self.latest = Published(self.info.run_id, version, Snapshot(self.info, snapshot.weights).encode())
        return self.latest

    def publish(self) -> Published:
        weights, counters = state_dict_cpu(self._policy), self._counters
        for name in self._trained:
            if not np.abs(weights[name]).max(initial=0) < LARGEST_WEIGHT:
                raise DivergedError(name, counters.updates)
        now = {"version": self.info.version + 1, "env_steps": counters.env_steps, "updates": counters.updates}
        self.info = self.info.model_copy(update=now | self._reward_units())
        self.latest = Published(self.info.run_id, self.info.version, Snapshot(self.info, weights).encode())
        return self.latest
