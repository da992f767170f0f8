"""Deciding which env an evaluation plays in, with which of the run's arguments and wrappers."""

import os
from pathlib import PurePath
from typing import Any

from greenroom.actor.envs.build import Recipe
from greenroom.arguments import gather
from greenroom.common.errors import UsageError, printable
from greenroom.common.snapshots import SnapshotInfo
from greenroom.common.system.encoding import decode, merge
from greenroom.common.system.imports import reference_to
from greenroom.env_names import TRAINED_HERE, is_instance, name_env, split_partial

_ALLOW = "pass --allow-imports, or allow_imports=True to greenroom.load"


def choose_env(info: SnapshotInfo | None, may_import: bool, env: Any, env_args: Any, wrappers: Any) -> Recipe:
    """The run's wrappers apply to any env. Its arguments, with `eval_env_args` over them, apply only to its own."""
    trained_on, local = TRAINED_HERE.get(info.run_id if info else "", (None, {}))
    env, keywords = split_partial(os.fspath(env) if isinstance(env, os.PathLike) else env)
    local = dict(local)
    given = gather(None, {"env_args": keywords}, {"env_args": env_args, "wrappers": wrappers}, local=local)
    stored: dict[str, Any] = {}
    if info is not None and not is_instance(env) and (env is None or env is trained_on or _is_named(env, info.env)):
        stored = merge(info.env_args, info.eval_env_args)
    if is_instance(env) and env_args:
        raise UsageError("The env is built already, so it takes no env_args. Give its class or id.")
    if env is None:
        env = trained_on if trained_on is not None else _stored_env(info, may_import)
    if wrappers is None and info is not None:
        given["wrappers"] = info.wrappers
        if info.wrappers and not may_import:
            names = printable(", ".join(str(entry.get("name")) for entry in info.wrappers))
            raise UsageError(
                f"This policy's wrappers are code, {names}, which is not run unasked. "
                f"Name them with --wrapper or wrappers=, or {_ALLOW}."
            )
    if not may_import:
        decode({key: x for key, x in stored.items() if not _replaces(given, key)}, local, may_import=False)
    if not isinstance(env, str) and not is_instance(env):
        env = reference_to(env) or env  # by name, so that an edit to its file counts
    return Recipe(env, merge(stored, given["env_args"]), given["wrappers"], local)


def _replaces(given: dict[str, Any], key: str) -> bool:
    """Whether the user's argument leaves nothing of the stored one."""
    new = given["env_args"]
    return key in new and merge({key: {"": None}}, new)[key] == new[key]


def _stored_env(info: SnapshotInfo | None, may_import: bool) -> str:
    if info is None:
        raise UsageError("A function has no env of its own. Give one: evaluate(function, env).")
    if info.env.startswith("<"):
        raise UsageError(f"This policy's env, {printable(info.env)}, came from a script. Give it with --env or env=.")
    if ":" in info.env and not may_import:
        raise UsageError(
            f"This policy's env is code, {printable(info.env)}, which is not run unasked. "
            f"Name it with --env or env=, or {_ALLOW}."
        )
    return info.env


def _is_named(env: Any, stored: str) -> bool:
    """Whether `env` is the run's env, though it may be given as a class, by its module or from another folder."""
    place, name = _place_and_name(env if isinstance(env, str) else name_env(env).name)
    stored_place, stored_name = _place_and_name(stored)
    is_same_place = not place or not stored_place or place[-1] in stored_place or stored_place[-1] in place
    return name == stored_name != "lambda" and is_same_place


def _place_and_name(reference: str) -> tuple[list[str], str]:
    """The place is the folders or packages down to its module. A package may export what a module in it defines."""
    source, _, name = reference.strip().strip("<>").rpartition(":")
    parts = PurePath(source).with_suffix("").parts if source.endswith(".py") else source.split(".")
    return [part for part in parts if part], name
