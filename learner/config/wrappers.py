"""The `wrappers` setting: from the forms in which people write it to a list of `{name, args}` tables."""

import ast
import re
from functools import partial
from typing import Any

from greenroom.common.errors import UsageError
from greenroom.common.system.encoding import encode, is_tagged
from greenroom.common.system.imports import absolute, reference_to
from greenroom.common.values import parse_value

_CALL = re.compile(r"(?P<name>.+?\.py:[\w.]+|[\w.]+(:[\w.]+)?)\s*(?P<arguments>\(.*\))?", re.DOTALL)
_FORMS = 'Write module:Name, file.py:Name or, with arguments, "module:Name(key=value, ...)".'


def parse_wrappers(given: Any, local: dict[str, Any] | None = None) -> list[dict[str, Any]]:
    """`name` is a reference or an encoded callable, and `args` its keywords. `positional` arguments follow the env."""
    is_list = isinstance(given, list | tuple) and not _is_pair(given)
    entries = given if is_list else [given] * (given not in (None, ""))
    return [_entry(entry, local, f"wrappers[{place}]") for place, entry in enumerate(entries)]


def _entry(entry: Any, local: dict[str, Any] | None, label: str) -> dict[str, Any]:
    name, positional, keywords = entry, [], {}
    if isinstance(entry, dict):
        if not {"name"} <= entry.keys() <= {"name", "args", "positional"} or type(entry.get("args", {})) is not dict:
            raise UsageError(f'A table in wrappers is {{name = "module:Name", args = {{...}}}}, not {entry!r:.80}.')
        name, positional, keywords = entry["name"], entry.get("positional", []), entry.get("args", {})
    elif _is_pair(entry):
        name, keywords = entry
    if isinstance(name, partial) and not name.args:
        keywords = name.keywords | keywords
        name = name.func
    if isinstance(name, str):
        name, typed_positional, typed_keywords = _parse_call(name)
        positional, keywords = positional or typed_positional, typed_keywords | keywords
    elif callable(name) or is_tagged(name):
        name = reference_to(name) or encode(name, local, label)
    else:
        raise UsageError(f"{entry!r:.80} is not a wrapper. {_FORMS}")
    parts = {"name": name, "args": encode(keywords, local, label), "positional": encode(positional)}
    return {key: part for key, part in parts.items() if part}


def _is_pair(entry: Any) -> bool:
    """A wrapper and its keywords, as in `(TimeLimit, {"max_episode_steps": 50})`."""
    return isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[1], dict) and "name" not in entry[1]


def _parse_call(text: str) -> tuple[str, list[Any], dict[str, Any]]:
    """Each argument is read as a flag's value is, and nothing is evaluated."""
    match = _CALL.fullmatch(text.strip())
    if match is None or match["name"].endswith(".py"):
        raise UsageError(f"Cannot read the wrapper {text!r:.120}. {_FORMS}")
    name = match["name"]
    if ":" not in name:  # a dotted path as in Python, or a bare name from gymnasium
        module, _, last = name.rpartition(".")
        name = f"{module or 'gymnasium.wrappers'}:{last}"
    source = f"f{match['arguments'] or '()'}"
    try:
        call = ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        call = None
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name) or not all(x.arg for x in call.keywords):
        raise UsageError(f"Cannot read the arguments of the wrapper {text!r:.120}. Put text in quotes. {_FORMS}")

    def value(node: ast.expr) -> Any:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            return node.value
        if any(isinstance(x, ast.Call | ast.Lambda | ast.BinOp | ast.Attribute | ast.Starred) for x in ast.walk(node)):
            raise UsageError(f"A wrapper's arguments are values, and {ast.unparse(node):.80} is code. Quote any text.")
        return parse_value(ast.get_source_segment(source, node) or "")

    return absolute(name), [value(x) for x in call.args], {str(x.arg): value(x.value) for x in call.keywords}
