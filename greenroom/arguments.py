"""Gathering the user's settings from a config file, flags and keyword arguments."""

import os
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from greenroom.common.errors import UsageError
from greenroom.common.system.encoding import ARGUMENT_SETTINGS, encode, merge
from greenroom.common.values import parse_assignments, parse_value, read_config
from greenroom.learner.config.wrappers import parse_wrappers


def gather(
    config: str | os.PathLike[str] | None, *layers: dict[str, Any], local: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Later layers win, and env arguments are merged at every depth. `local` takes what cannot be encoded."""
    from_file = {} if config is None else read_config(Path(config).expanduser())
    given: dict[str, Any] = {"env_args": {}}
    for layer in (from_file, *layers):
        for key, value in layer.items():
            setting, *path = key.split(".")
            if setting in ARGUMENT_SETTINGS:
                table = reduce(lambda inner, name: {name: inner}, reversed(path), value)
                if not isinstance(table, Mapping | None) or not all(isinstance(name, str) for name in table or ()):
                    raise UsageError(f"{setting} cannot be {value!r:.80}. Set each as {setting}.NAME=VALUE.")
                given[setting] = merge(given.get(setting, {}), encode(dict(table or {}), local, setting))
            elif key == "wrappers":
                given[key] = parse_wrappers(value, local)
            else:
                given[key] = os.fspath(value) if isinstance(value, os.PathLike) else value
    return given


def from_flags(config: Path | None, assignments: list[str] | None, **options: Any) -> dict[str, Any]:
    return gather(config, parse_assignments(assignments or []), {k: x for k, x in options.items() if x is not None})


def only_env_args(values: dict[str, Any], command: str) -> dict[str, Any]:
    given = gather(None, values)
    for key in given.keys() - {"env_args"}:
        raise UsageError(f"`{command}` takes only --set env_args.NAME=VALUE, not {key}.")
    return dict(given["env_args"])


def whole_number(name: str, value: Any, least: int = 0, most: int = 10**15) -> int:
    number = parse_value(value) if isinstance(value, str) else value
    is_number = hasattr(number, "__float__") and not isinstance(number, bool)
    if not is_number or not least <= float(number) <= most or float(number) % 1:
        raise UsageError(f"{name} should be a whole number from {least:,} to {most:,}, not {value!r:.80}.")
    return int(float(number))
