"""Finding a name by which other processes can build an env that was given from Python."""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

from greenroom.common.errors import UsageError
from greenroom.common.system.children import child_environment

TRAINED_HERE: dict[str, Any] = {}
"""The envs that other processes cannot import, by run id, so that `evaluate` in this process can find them."""

_PROBE = """
import importlib, sys, gymnasium
env_id, package = sys.argv[1:]
if env_id in gymnasium.registry:
    print(env_id)
elif importlib.import_module(package) and env_id in gymnasium.registry:
    print(f"{package}:{env_id}")
"""


class NamedEnv(NamedTuple):
    name: str
    """In angle brackets if it is only a label, from which the env cannot be built."""
    local: str | Callable[..., Any] | None = None
    """The env's factory, if other processes cannot build it from the name."""
    single: bool = False
    """It is an instance, so there is only one."""


def name_env(env: Any) -> NamedEnv:
    if isinstance(env, str | os.PathLike):
        return _name_id(os.fspath(env))
    if not isinstance(env, type) and hasattr(env, "step"):
        return NamedEnv(_instance_name(env), lambda: _without_close(env), single=True)
    if not callable(env):
        raise UsageError(f"The env should be an id, a class, a factory or a gymnasium.Env, not {env!r:.80}.")
    module = sys.modules.get(getattr(env, "__module__", ""))
    name = getattr(env, "__qualname__", "env")
    path = getattr(module, "__file__", None)
    found = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)
    if module is None or module.__name__ == "__main__" or found is not env or not path:
        return NamedEnv(f"<{name.rpartition('.')[2].strip('<>')}>", env)
    return NamedEnv(f"{module.__name__ if module.__package__ or not path.endswith('.py') else path}:{name}")


def _instance_name(env: Any) -> str:
    """Its id, and with it the presets, only if `gymnasium.make` gives the same env for the id alone."""
    import gymnasium

    spec = getattr(env, "spec", None)
    registered = gymnasium.registry.get(spec.id) if spec else None
    if spec and registered and not spec.id.startswith("ALE/") and not spec.additional_wrappers:
        kwargs = {key: value for key, value in spec.kwargs.items() if key != "render_mode"}
        if (repr(kwargs), spec.max_episode_steps) == (repr(registered.kwargs), registered.max_episode_steps):
            return str(spec.id)
    return f"<{spec.id if spec else type(getattr(env, 'unwrapped', env)).__name__}>"


def _without_close(env: Any) -> Any:
    """A wrapper that leaves the caller's env open."""
    import gymnasium

    class WithoutClose(gymnasium.Wrapper[Any, Any, Any, Any]):
        def close(self) -> None:
            pass

    return WithoutClose(env) if isinstance(env, gymnasium.Env) else env


def _name_id(env_id: str) -> NamedEnv:
    """An id may have been registered by the caller's own script, or by a package that it imported."""
    gymnasium = sys.modules.get("gymnasium")
    if gymnasium is None or env_id not in gymnasium.registry or env_id.startswith("ALE/"):
        return NamedEnv(env_id)
    entry_point = gymnasium.registry[env_id].entry_point
    module = entry_point.partition(":")[0] if isinstance(entry_point, str) else getattr(entry_point, "__module__", "")
    package = module.partition(".")[0]
    if package in ("__main__", Path(sys.argv[0]).stem, ""):  # importing the running script would run it again
        package = "gymnasium"
    command = [sys.executable, "-P", "-c", _PROBE, env_id, package]
    probe = subprocess.run(command, env=child_environment(), capture_output=True, text=True, check=False)
    lines = probe.stdout.splitlines()
    return NamedEnv(lines[-1]) if lines and lines[-1].endswith(env_id) else NamedEnv(env_id, env_id)
