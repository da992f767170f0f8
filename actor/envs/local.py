"""The envs that an actor builds in its own process, for training and for evaluation."""

import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress

from greenroom.actor.envs.batch import EnvBatch, Progress
from greenroom.actor.envs.build import EnvFactory, Recipe, env_factory
from greenroom.actor.envs.describe import Env
from greenroom.actor.envs.hazards import PrecisionWatch, action_hazards, wrapper_hazards
from greenroom.actor.envs.probe import probe
from greenroom.actor.envs.separate import SeparateEnvs, env_seed
from greenroom.actor.envs.vector import VectorEnv, VectorEnvs, make_vector_env
from greenroom.actor.envs.watchdog import Watchdog
from greenroom.common.errors import UsageError
from greenroom.common.spaces import Spaces
from greenroom.common.system import module_globals
from greenroom.common.system.encoding import decode, merge
from greenroom.common.system.isolation import outside_user_code
from greenroom.proto import control_pb2 as control

log = logging.getLogger(__name__)


class LocalEnvs:
    """Call `describe` before admission and `for_training` after it. `close` is safe at any point."""

    def __init__(self, assignment: control.Assignment, watchdog: Watchdog) -> None:
        self._assignment = assignment
        self._watchdog = watchdog
        self._envs: dict[int, Env | VectorEnv] = {}  # by index in the run; the vector env is at -1

    def describe(self, recipe: Recipe) -> Spaces:
        """Build the first env and read its spaces. With `eval_env_args`, try an evaluation env before it."""
        assignment = self._assignment
        eval_env_args = json.loads(assignment.eval_env_args_json or "{}")
        images = json.loads(assignment.images_json or "true")
        seed = env_seed(assignment.seed, assignment.env_index)
        self._recipe = recipe
        eval_spaces = None
        with self._watchdog:
            self._factory = self._eval_factory = env_factory(*recipe)
        imported = module_globals.checksums(None) if assignment.module_globals else {}
        if eval_env_args:
            with self._watchdog:
                self._eval_factory = env_factory(*recipe._replace(env_args=merge(recipe.env_args, eval_env_args)))
                eval_spaces, _ = probe(self._build(assignment.env_index, self._eval_factory), seed, images)
        with self._watchdog:
            self._first = self._build(assignment.env_index, self._factory)
            self._spaces, self._find_mask = probe(self._first, seed, images)
        if eval_spaces is not None and not self._spaces.accepts(eval_spaces):
            raise UsageError(f"With eval_env_args the env has other spaces: {self._spaces.difference(eval_spaces)}.")
        for hazard in (*wrapper_hazards(self._first), *action_hazards(self._spaces)):
            _warn(hazard)
        if assignment.module_globals:
            _compare_globals(assignment.module_globals, module_globals.checksums(None) | imported)
        return self._spaces

    def for_training(self, admission: control.Admission) -> EnvBatch:
        others = range(admission.next_env_index, admission.next_env_index + admission.envs - 1)
        self._eval_indexes = range(others.stop, others.stop + admission.eval_envs)
        indexes = [self._assignment.env_index, *([] if admission.vector_env else others)]
        envs: list[Env] = [PrecisionWatch(self._first, self._spaces, _warn)]
        for index in indexes[1:]:
            with self._watchdog:
                envs.append(self._build(index, self._factory))
        batch = self._separate = self._batch(envs, indexes, self._factory)
        if admission.vector_env:
            with self._watchdog:
                env_args = decode(self._recipe.env_args, self._recipe.local)
                self._envs[-1] = vector = make_vector_env(self._first, env_args, admission.envs)
            batch = VectorEnvs(vector, self._spaces, self._watchdog)
        batch.progress = Progress.of(admission)
        batch.start([env_seed(self._assignment.seed, index) for index in indexes])
        return batch

    def for_evaluation(self) -> EnvBatch:
        """New envs, or the training batch itself if none may or can be built."""
        envs = []
        try:
            for index in self._eval_indexes:
                with self._watchdog:
                    envs.append(self._build(index, self._eval_factory))
        except Exception as error:  # some envs allow only a few instances
            if not envs and self._eval_factory is not self._factory:
                raise UsageError(
                    f"Could not build an env with eval_env_args beside the training envs: {error!r}"
                ) from None
            instead = f"the {len(envs)} that were built" if envs else "the training envs"
            _warn(f"Could not build another env to evaluate in ({error!r}), so using {instead}.")
        return self._batch(envs, self._eval_indexes, self._eval_factory) if envs else self._separate

    def close(self) -> None:
        for index in list(self._envs):
            with self._watchdog:
                self._discard(index)

    def _batch(self, envs: Sequence[Env], indexes: Sequence[int], factory: EnvFactory) -> EnvBatch:
        return SeparateEnvs(
            envs, self._spaces, self._find_mask, lambda i: self._build(indexes[i], factory), self._watchdog
        )

    def _build(self, index: int, factory: EnvFactory) -> Env:
        self._discard(index)  # first, since the new one may want the same port
        self._envs[index] = env = factory(index)
        return env

    def _discard(self, index: int) -> None:
        if index in self._envs:
            with suppress(Exception):  # a broken env may fail to close too
                self._envs.pop(index).close()


def _compare_globals(learners: Mapping[str, int], own: Mapping[str, int]) -> None:
    if changed := module_globals.differences(learners, own):
        _warn(
            f"The script has other values for {', '.join(changed[:8])} than the actors, which import the env's code "
            "afresh and train with their own. Pass such values in env_args, or use actors=0."
        )


def _warn(text: str) -> None:
    with outside_user_code():
        log.warning(f"Warning: {text}")
