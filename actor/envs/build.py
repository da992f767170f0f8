"""Building environments from what the user named."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym

from greenroom.actor.envs.describe import Env
from greenroom.actor.envs.wrappers import Wrappers
from greenroom.common.errors import UsageError
from greenroom.common.system.encoding import decode
from greenroom.common.system.extras import missing_extra
from greenroom.common.system.imports import import_object, import_source
from greenroom.common.system.modules import source_checksum

EnvFactory = Callable[[int], Env]
"""Builds the env with a given index, which is unique in the run."""

_EXTRAS = {"box2d": "box2d", "mujoco": "mujoco", "opencv": "atari"}


class Recipe(NamedTuple):
    """The arguments of `env_factory`."""

    source: Any
    env_args: dict[str, Any]
    wrappers: Sequence[dict[str, Any]] = ()
    local: Mapping[str, Any] | None = None


def env_factory(
    source: str | Callable[..., Any],
    env_args: dict[str, Any],
    wrappers: Sequence[dict[str, Any]] = (),
    local: Mapping[str, Any] | None = None,
) -> EnvFactory:
    """`source` is an id, `package.module:Id`, `path/to/file.py:Name`, a class or a function. The arguments and the
    wrappers are encoded, with `local` for what could not be. Each env gets its own copy of the arguments."""
    wrapping = Wrappers(wrappers, partial(decode, local=local))
    decode(env_args, local)  # its imports come before the env's, whose folder then has the first claim on a name
    build = _find(source) if isinstance(source, str) else source
    if not callable(build):
        raise UsageError(f"{source} is not a class or a function. Name something that builds the env when called.")
    wants_index = "env_index" in inspect.signature(build).parameters

    def factory(index: int) -> Env:
        arguments = decode(env_args, local)
        try:
            env = build(**arguments, **({"env_index": index} if wants_index else {}))
        except TypeError as error:
            if not _is_about_arguments(error, env_args):
                raise
            problem = str(error).partition(" was raised from")[0]
            cure = "Set them as env_args.NAME=VALUE, or eval_env_args.NAME=VALUE."
            raise UsageError(f"The env's arguments do not fit: {problem}. {cure}") from None
        if not isinstance(env, gym.Env):
            kind = f"{type(env).__module__}.{type(env).__qualname__}"
            raise UsageError(f"The env is a {kind}. It must be one gymnasium.Env; greenroom runs the copies itself.")
        return wrapping.apply(env)

    return factory


def fingerprint(recipe: Recipe) -> int:
    """A checksum of the files that an env and its wrappers are defined in; 0 for a registered id alone."""
    checksum = 0
    for reference in (*(entry["name"] for entry in recipe.wrappers), recipe.source):
        module = reference.rpartition(":")[0] if isinstance(reference, str) else ""
        is_users = module and module != "ale_py" and not module.startswith("gymnasium.wrappers")
        if is_users and (path := getattr(import_source(module), "__file__", None)):
            checksum = source_checksum(Path(path), checksum) or checksum
    return checksum


def _is_about_arguments(error: TypeError, env_args: dict[str, Any]) -> bool:
    """Whether the call that built the env was wrong, as opposed to something inside it."""
    raised_by_the_call = error.__traceback__ is not None and error.__traceback__.tb_next is None
    return raised_by_the_call or any(f"unexpected keyword argument '{name}'" in str(error) for name in env_args)


def _find(reference: str) -> Any:
    source, _, name = reference.rpartition(":")
    if not source or reference.startswith("ale_py:ALE/"):
        if reference.endswith(".py"):
            raise UsageError(f"Name the env's class or factory too: {reference}:Name.")
        return partial(_make_atari if name.startswith("ALE/") else _make, name)
    module = import_source(source)  # which may register ids
    if not hasattr(module, name) and not _is_registered(name):
        _call_register_envs(module)
    if not hasattr(module, name) and (_is_registered(name) or "-" in name or "/" in name):
        return partial(_make, name)
    return import_object(reference)


def _is_registered(env_id: str) -> bool:
    return any(env_id in (key, spec.name) for key, spec in gym.registry.items())


def _call_register_envs(module: Any) -> None:
    """Some packages, MinAtar among them, register their ids only in a function of this name."""
    register = getattr(module, "register_envs", None)
    if callable(register) and not inspect.signature(register).parameters:
        register()


def _make(env_id: str, /, **env_args: Any) -> Env:
    try:
        return gym.make(env_id, **({"disable_env_checker": True} | env_args))
    except gym.error.DependencyNotInstalled as error:
        extra = next((extra for word, extra in _EXTRAS.items() if word in str(error).lower()), None)
        unknown = UsageError(f"{env_id} needs a package that is not installed. {error}")
        raise (missing_extra(env_id, extra) if extra else unknown) from None
    except gym.error.Error as error:
        if env_id in gym.registry:
            raise
        advice = "Name a registered id, package.module:Id or path/to/file.py:Name."
        raise UsageError(f"Unknown env {env_id!r}. {error}\n{advice}") from None


def _make_atari(env_id: str, /, **env_args: Any) -> Env:
    """Up to 30 no-ops, four frames a step, the maximum of the last two, 84×84 grey. Scores stay raw."""
    try:
        import ale_py
    except ImportError:
        raise missing_extra(env_id, "atari") from None
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    frame_skip = env_args.pop("frameskip", 4)
    return gym.wrappers.AtariPreprocessing(_make(env_id, frameskip=1, **env_args), frame_skip=frame_skip)
