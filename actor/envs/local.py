"""The envs that an actor builds in its own process, for training and for evaluation."""

import json
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from greenroom.actor.envs.batch import EnvBatch
from greenroom.actor.envs.build import env_factory
from greenroom.actor.envs.describe import Env, describe, mask_finder
from greenroom.actor.envs.recorder import reset
from greenroom.actor.envs.separate import SeparateEnvs, env_seed
from greenroom.actor.envs.vector import VectorEnv, VectorEnvs, make_vector_env
from greenroom.actor.envs.watchdog import Watchdog
from greenroom.common.spaces import Spaces
from greenroom.proto import control_pb2 as control

log = logging.getLogger(__name__)


class LocalEnvs:
    """Call `describe` before admission and `for_training` after it. `close` is safe at any point."""

    def __init__(self, assignment: control.Assignment, watchdog: Watchdog) -> None:
        self._assignment = assignment
        self._watchdog = watchdog
        self._envs: dict[int, Env | VectorEnv] = {}  # by index in the run; the vector env is at -1

    def describe(self, source: str | Callable[..., Any], env_args: dict[str, Any]) -> Spaces:
        """Build the first env and read its spaces."""
        self._env_args = json.loads(self._assignment.env_args_json) | env_args
        with self._watchdog:
            self._factory = env_factory(source, self._env_args)
            self._first = env = self._build(self._assignment.env_index)
            describe(env)  # first, since an unsupported space is a clearer error than whatever it causes in reset()
            find_mask = mask_finder(env, *reset(env, env_seed(self._assignment.seed, self._assignment.env_index)))
        self._spaces = describe(env, masked=find_mask is not None)
        self._find_mask = find_mask if self._spaces.masked else None
        return self._spaces

    def for_training(self, admission: control.Admission) -> EnvBatch:
        others = range(admission.next_env_index, admission.next_env_index + admission.envs - 1)
        self._eval_indexes = range(others.stop, others.stop + admission.eval_envs)
        indexes = [self._assignment.env_index, *([] if admission.vector_env else others)]
        envs = [self._first]
        for index in indexes[1:]:
            with self._watchdog:
                envs.append(self._build(index))
        batch = self._separate = self._batch(envs, indexes)
        if admission.vector_env:
            with self._watchdog:
                self._envs[-1] = vector = make_vector_env(self._first, self._env_args, admission.envs)
            batch = VectorEnvs(vector, self._spaces, self._watchdog)
        batch.start([env_seed(self._assignment.seed, index) for index in indexes])
        return batch

    def for_evaluation(self) -> EnvBatch:
        """New envs, or the training batch itself if none may or can be built."""
        envs = []
        try:
            for index in self._eval_indexes:
                with self._watchdog:
                    envs.append(self._build(index))
        except Exception as error:  # some envs allow only a few instances
            instead = f"the {len(envs)} that were built" if envs else "the training envs"
            log.warning(f"Could not build another env to evaluate in ({error!r}), so using {instead}.")
        return self._batch(envs, self._eval_indexes) if envs else self._separate

    def close(self) -> None:
        for index in list(self._envs):
            with self._watchdog:
                self._discard(index)

    def _batch(self, envs: Sequence[Env], indexes: Sequence[int]) -> EnvBatch:
        return SeparateEnvs(envs, self._spaces, self._find_mask, lambda i: self._build(indexes[i]), self._watchdog)

    def _build(self, index: int) -> Env:
        self._discard(index)  # first, since the new one may want the same port
        self._envs[index] = env = self._factory(index)
        return env

    def _discard(self, index: int) -> None:
        if index in self._envs:
            with suppress(Exception):  # a broken env may fail to close too
                self._envs.pop(index).close()
