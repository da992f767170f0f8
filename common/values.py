"""Parsing settings' values, in the same way from a flag and from a config file."""

import ast
import json
import math
import re
import tomllib
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

from greenroom.common.errors import UsageError

MAX_CONFIG_BYTES = 1 << 22

_WORDS = {"true": True, "false": False, "none": None, "null": None, "inf": math.inf, "-inf": -math.inf}
_SUFFIXES = {"k": 10**3, "K": 10**3, "M": 10**6}
_NUMBER = re.compile(r"[+-]?(?!0\d)(\d+(_\d+)*\.?\d*|\.\d+)([eE][+-]?\d{1,3})?")
_NESTED = re.compile(r"""[\[\]{}"']|(^|,)\s*\(""")
_ASSIGNMENT = re.compile(r"""^(\s*[\w.\-"'\s]+=\s*)(.*?)(\s+#.*)?$""")
_NONE = {"none": True}  # TOML has no null, so a file spells it as this table
_AS_TYPED = "$as typed"  # the key of a table that carries a value which is not TOML through the parser


def parse_value(text: str) -> Any:
    """A number (`1e6`, `1_000`, `100k`), a boolean, None or a collection (TOML, JSON or Python); else text."""
    word = text.strip()
    if word.lower() in _WORDS:
        return _WORDS[word.lower()]
    if _NUMBER.fullmatch(word):
        return _number(word)
    if word[-1:] in _SUFFIXES and _NUMBER.fullmatch(word[:-1]):
        count = Decimal(word[:-1]) * _SUFFIXES[word[-1]]
        return int(count) if count == int(count) else text
    if word[:1] + word[-1:] not in ("[]", "()", "{}", '""', "''") or len(word) < 2:
        return text
    is_tuple = word[0] == "("
    bracketed = f"[{word[1:-1]}]" if is_tuple else word
    items = None
    with suppress(tomllib.TOMLDecodeError, RecursionError):
        items = tomllib.loads(f"value = {bracketed}", parse_float=_number)["value"]
    if items is None and bracketed[0] == "[" and not _NESTED.search(bracketed[1:-1]):
        items = [parse_value(item.strip()) for item in bracketed[1:-1].split(",") if item.strip()]
    if items is not None:
        return tuple(items) if is_tuple else items
    with suppress(ValueError, RecursionError):
        return json.loads(word, parse_float=_number)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(word)
    return text


def _number(text: str) -> int | float:
    """`1e6` and `2.5e5` become ints; `1.0` and `3e-4` stay floats."""
    if re.fullmatch(r"[+-]?[\d_]+", text):
        return int(text)
    number = float(text)
    return int(number) if "e" in text.lower() and number.is_integer() and abs(number) < 2**53 else number


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`KEY=VALUE` flags as a dict."""
    values = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise UsageError(f"--set takes KEY=VALUE, such as gamma=0.98, not {assignment!r}.")
        values[key.strip()] = parse_value(text)
    return values


def read_config(path: Path) -> dict[str, Any]:
    """A TOML file in UTF-8 or UTF-16, with any line endings. A value may also be written as in a flag."""
    lines = _read_text(path).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    for _ in range(100):
        try:
            return dict(_map(_from_toml, tomllib.loads("\n".join(lines), parse_float=_number)))
        except RecursionError:
            raise UsageError(f"{path} is nested too deeply.") from None
        except tomllib.TOMLDecodeError as error:
            place = re.search(r"at line (\d+)", str(error))
            index = int(place[1]) - 1 if place else len(lines) - 1
            rewritten = _as_toml(lines[index])
            if rewritten == lines[index]:
                raise UsageError(f"{path} is not valid TOML: {error}. Write one `key = value` a line.") from None
            lines[index] = rewritten
    raise UsageError(f"{path} is not valid TOML: too many of its values lack quotes.")


def config_text(values: dict[str, Any]) -> str:
    """The TOML that `read_config` reads back as `values`."""
    import tomli_w

    return tomli_w.dumps(_map(lambda value: _NONE if value is None else value, values))


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the config file {path}: {error.strerror}.") from None
    if len(data) > MAX_CONFIG_BYTES:
        raise UsageError(f"{path} is larger than {MAX_CONFIG_BYTES:,} bytes, so it cannot be a config file.")
    try:
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"Line {line} of {path} is not UTF-8. Save the file as UTF-8.") from None


def _as_toml(line: str) -> str:
    """Rewrite an assignment whose value TOML refuses, such as `steps = 100k`."""
    match = _ASSIGNMENT.match(line)
    if not match or not match[2]:
        return line
    value = parse_value(match[2].strip())
    if isinstance(value, dict) or (isinstance(value, str) and re.search(r"""["'“”‘’\[\]{}=]""", value)):  # noqa: RUF001
        return line  # a broken string, list or table: taking it for text would hide the mistake
    return re.sub(r"\s", " ", match[1]) + f'{{"{_AS_TYPED}" = {json.dumps(match[2].strip(), ensure_ascii=False)}}}'


def _from_toml(value: Any) -> Any:
    if isinstance(value, dict) and _AS_TYPED in value:
        return parse_value(str(value[_AS_TYPED]))
    return None if value == _NONE else value


def _map(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function to every value, from the innermost outwards."""
    if isinstance(value, dict):
        value = {key: _map(function, item) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        value = [_map(function, item) for item in value]
    return function(value)
