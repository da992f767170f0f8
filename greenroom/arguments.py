"""Gathering the user's settings from a config file, flags and keyword arguments."""

import copy
import os
from functools import reduce
from pathlib import Path
from typing import Any

from greenroom.common.errors import UsageError
from greenroom.common.values import parse_assignments, parse_value, read_config

PREFIX = "env_args."


def gather(config: str | os.PathLike[str] | None, *layers: dict[str, Any]) -> dict[str, Any]:
    """Later layers win, and env arguments are merged one by one."""
    from_file = {} if config is None else read_config(Path(config).expanduser())
    given: dict[str, Any] = {"env_args": {}}
    for layer in (from_file, *layers):
        for key, value in layer.items():
            if key.startswith(PREFIX):
                _merge(given, reduce(lambda inner, name: {name: inner}, reversed(key.split(".")), value))
            elif key != "env_args":
                given[key] = os.fspath(value) if isinstance(value, os.PathLike) else value
            elif isinstance(value, dict):
                _merge(given["env_args"], value)
            else:
                raise UsageError(f"env_args cannot be {value!r:.80}. Set each as env_args.NAME=VALUE.")
    return given


def from_flags(config: Path | None, assignments: list[str] | None, **options: str | None) -> dict[str, Any]:
    return gather(config, parse_assignments(assignments or []), {k: x for k, x in options.items() if x is not None})


def _merge(table: dict[str, Any], more: dict[str, Any]) -> None:
    for key, value in more.items():
        if isinstance(value, dict) and isinstance(table.get(key), dict):
            _merge(table[key], value)
        else:
            table[key] = copy.deepcopy(value) if isinstance(value, dict) else value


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
