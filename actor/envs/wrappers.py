"""Applying a run's wrappers to an env, and looking through the wrappers that an env has."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import gymnasium as gym

from greenroom.actor.envs.describe import Env
from greenroom.common.boundary import MASK_KEY
from greenroom.common.errors import UsageError
from greenroom.common.system.imports import import_object


class Wrappers:
    """The entries of the `wrappers` setting. The first is the innermost. `decode` rebuilds an encoded value."""

    def __init__(self, entries: Sequence[dict[str, Any]], decode: Callable[[Any], Any]) -> None:
        self._entries = entries
        self._decode = decode
        names = [entry["name"] for entry in entries]
        self._callables = [import_object(name) if isinstance(name, str) else decode(name) for name in names]

    def apply(self, env: Env) -> Env:
        space = getattr(env, "observation_space", None)
        has_mask_key = isinstance(space, gym.spaces.Dict) and MASK_KEY in space.spaces
        if self._entries and has_mask_key and not env.has_wrapper_attr("action_masks"):
            env = _KeepMask(env)
        for wrapper, entry in zip(self._callables, self._entries, strict=True):
            try:
                env = self._wrap(env, wrapper, entry)
            except BaseException:
                with suppress(Exception):
                    env.close()
                raise
        return env

    def are_on(self, env: Env) -> bool:
        """Whether an env that the user built ends in these wrappers already. Any env may have its own time limit."""
        outermost = [type(layer) for layer in layers(env)][: len(self._callables)]
        return outermost[::-1] == self._callables != [gym.wrappers.TimeLimit]

    def doubled(self, env: Env) -> list[str]:
        """The names of those that an env which they were applied to had already."""
        kinds = [type(layer) for layer in layers(env) if type(layer) is not gym.wrappers.TimeLimit]
        return [x.__name__ for x in self._callables if kinds.count(x) > self._callables.count(x)]

    def _wrap(self, env: Env, wrapper: Any, entry: dict[str, Any]) -> Env:
        name = getattr(wrapper, "__name__", entry["name"])
        arguments = [env, *self._decode(entry.get("positional", []))]
        keywords = self._decode(entry.get("args", {}))
        try:
            with suppress(ValueError):  # it has no signature
                inspect.signature(wrapper).bind(*arguments, **keywords)
        except TypeError as error:
            raise UsageError(f"The wrapper {name} cannot be called: {error}. Write it as {name}(key=value).") from None
        wrapped = wrapper(*arguments, **keywords)
        if not isinstance(wrapped, gym.Env):
            raise UsageError(f"The wrapper {name} should return a gymnasium.Env, not {wrapped!r:.80}.")
        return wrapped


def layers(env: Env) -> Iterator[Env]:
    """An env's wrappers from the outermost inwards, and then the env itself."""
    yield env
    while isinstance(env, gym.Wrapper):
        env = env.env
        yield env


def curriculum_methods(env: Env) -> list[Callable[[float, float | None], object]]:
    """Each `curriculum` of the env and of its wrappers that takes two arguments."""
    found = []
    for layer in layers(env):
        with suppress(AttributeError, TypeError, ValueError):
            method = layer.curriculum  # type: ignore[attr-defined]
            inspect.signature(method).bind(0.0, None)
            found.append(method)
    return found


class _KeepMask(gym.Wrapper[Any, Any, Any, Any]):
    """Offers the observation's mask as `action_masks` too, in case an outer wrapper drops or flattens that key."""

    action_masks: Any = None

    def reset(self, **arguments: Any) -> Any:
        return self._keep(self.env.reset(**arguments))

    def step(self, action: Any) -> Any:
        return self._keep(self.env.step(action))

    def _keep(self, result: Any) -> Any:
        self.action_masks = result[0].get(MASK_KEY) if isinstance(result[0], Mapping) else None
        return result
