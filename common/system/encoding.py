"""Arguments for the user's code as JSON, without pickle, and the one way in which they are merged.

Plain JSON stays as it is. Any other value becomes a table `{"$python": KIND, "value": ...}`, which is plain JSON too,
so encoding twice changes nothing. NumPy is imported late, since the command line loads this before it starts actors.
"""

import base64
import datetime
import enum
import json
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path, PurePath
from typing import Any

from greenroom.common.errors import GreenroomError, UsageError, printable
from greenroom.common.system.constructors import as_call
from greenroom.common.system.imports import import_object, reference_to

ARGUMENT_SETTINGS = ("env_args", "eval_env_args")
TAG = "$python"
MAX_ENCODED_BYTES = 1 << 20
"""The limit on the values of one setting that are not plain JSON, once encoded. Every snapshot carries a copy."""
MAX_TOTAL_BYTES = 3_900_000
"""The limit on all arguments together, which have to fit a gRPC message."""

_COLLECTIONS: dict[str, Callable[[Any], Any]] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "path": Path,
    "bytes": base64.b64decode,
    "complex": complex,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
}


class NotPortableError(UsageError):
    """Another process could not rebuild this value."""


def encode(value: Any, local: dict[str, Any] | None = None, label: str = "") -> Any:
    """With `local`, a value that cannot be encoded or is too large is put there, under its path from `label`, and only
    that key is encoded. Then no other process can decode it."""
    spent = 0

    def encode_item(item: Any, path: str) -> Any:
        nonlocal spent
        if type(item) is dict and all(type(key) is str for key in item):
            return {key: encode_item(x, f"{path}.{key}") for key, x in item.items()}
        try:
            encoded = _encode(item)
            size = len(json.dumps(encoded))
            if is_plain(encoded):
                _check_size(size, item, MAX_TOTAL_BYTES)
            else:
                _check_size(spent + size, item)
                spent += size
        except NotPortableError:
            if local is None:
                raise
            local[path] = item
            return _tagged("local", path)
        return encoded

    try:
        return encode_item(value, label)
    except RecursionError:
        raise UsageError("An argument contains itself, or is nested too deeply.") from None


def decode(value: Any, local: Mapping[str, Any] | None = None, may_import: bool = True) -> Any:
    """A new copy of what was encoded. Without `may_import`, a value that needs an import is refused."""
    inner = partial(decode, local=local, may_import=may_import)
    if isinstance(value, list):
        return [inner(item) for item in value]
    if not is_tagged(value):
        return {key: inner(item) for key, item in value.items()} if isinstance(value, dict) else value
    kind, content = value[TAG], value.get("value")
    if kind == "local" and str(content) not in (local or {}):
        raise UsageError(f"{printable(str(content))} came from a script and was not saved. Give it again from Python.")
    if kind in ("import", "call") and not may_import:
        raise UsageError(
            f"An argument of this policy's env is code, {printable(str(value.get('function', content)))}, which is "
            "not run unasked. Pass --allow-imports, or allow_imports=True to greenroom.load."
        )
    try:
        return (local or {})[str(content)] if kind == "local" else _rebuild(value, inner)
    except GreenroomError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise UsageError(f"Cannot rebuild the argument {printable(str(value))}: {printable(str(error))}.") from None


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Encoded arguments, later ones over earlier ones. Dicts are merged at every depth; other values are replaced."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            merged[key] = _merge_values(merged.get(key), value)
    return merged


def is_tagged(value: Any) -> bool:
    return isinstance(value, dict) and TAG in value


def is_plain(encoded: Any) -> bool:
    items = encoded.values() if isinstance(encoded, dict) else encoded
    return not isinstance(encoded, dict | list) or (not is_tagged(encoded) and all(map(is_plain, items)))


def _merge_values(old: Any, new: Any) -> Any:
    kinds = {x.get(TAG) if isinstance(x, dict) else "other" for x in (old, new)}
    if kinds == {None}:
        return merge(old, new)
    if not kinds <= {None, "dict"}:
        return new
    earlier = old["value"] if is_tagged(old) else {json.dumps(key): item for key, item in old.items()}
    # A flag's keys are text, so `table.1=5` has to find the key 1.
    later = new["value"] if is_tagged(new) else {k if k in earlier else json.dumps(k): x for k, x in new.items()}
    return _tagged("dict", merge(earlier, later))


def _tagged(kind: str, value: Any, **more: Any) -> dict[str, Any]:
    return {TAG: kind, "value": value, **more}


def _check_size(size: int, value: Any, limit: int = MAX_ENCODED_BYTES) -> None:
    if size > limit:
        raise NotPortableError(
            f"With this {type(value).__name__}, the arguments take more than {limit:,} bytes. "
            "Save it to a file, and give the env the path."
        )


def _encode(value: Any) -> Any:
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is list:
        return [_encode(item) for item in value]
    if kind is dict:
        if all(type(key) is str for key in value):
            return {key: _encode(item) for key, item in value.items()}
        return _tagged("dict", {json.dumps(_encode(key)): _encode(item) for key, item in value.items()})
    if kind is tuple:
        return _tagged("tuple", _encode(list(value)))
    if kind in (set, frozenset):
        return _tagged(kind.__name__, sorted(_encode(list(value)), key=json.dumps))
    if kind is bytes:
        _check_size(len(value), value)
        return _tagged("bytes", base64.b64encode(value).decode())
    if isinstance(value, PurePath):
        return _tagged("path", str(value))
    if kind in (complex, datetime.date, datetime.time, datetime.datetime):
        return _tagged(kind.__name__, str(value))
    if (numpy := sys.modules.get("numpy")) and (kind is numpy.ndarray or isinstance(value, numpy.generic)):
        return _encode_array(numpy.asarray(value), "array" if kind is numpy.ndarray else "scalar")
    if isinstance(value, enum.Enum) and (owner := reference_to(kind)) and value.name in kind.__members__:
        return _tagged("import", f"{owner}.{value.name}")
    if callable(value) and (reference := reference_to(value)):
        return _tagged("import", reference)
    if (call := as_call(value)) and (function := reference_to(call.function)):
        return _tagged("call", _encode(call.arguments), function=function, keywords=_encode(call.keywords))
    raise NotPortableError(f"{value!r:.80} cannot be sent to another process. Give it from Python, or write a factory.")


def _encode_array(array: Any, kind: str) -> Any:
    _check_size(array.nbytes, array)
    if array.dtype.names:
        raise NotPortableError("A structured array cannot be sent to another process. Use a dict of arrays.")
    if array.dtype.hasobject:
        return _tagged(kind, _encode(array.ravel().tolist()), dtype="object", shape=list(array.shape))
    return _tagged(kind, base64.b64encode(array.tobytes()).decode(), dtype=array.dtype.str, shape=list(array.shape))


def _rebuild(table: dict[str, Any], inner: Callable[[Any], Any]) -> Any:
    kind = table[TAG]
    content: Any = table.get("value")
    if kind in _COLLECTIONS:
        return _COLLECTIONS[kind](inner(content))
    if kind in _FROM_TEXT:
        return _FROM_TEXT[kind](content)
    if kind == "dict":
        return {inner(json.loads(key)): inner(item) for key, item in content.items()}
    if kind == "import":
        return import_object(content)
    if kind == "call":
        return import_object(table["function"])(*inner(content or []), **inner(table.get("keywords", {})))
    if kind not in ("array", "scalar"):
        raise ValueError(f"{kind!r} is no kind that this version of greenroom knows")
    import numpy as np

    if table["dtype"] == "object":
        array = np.fromiter(inner(content), object).reshape(table["shape"])
    else:
        array = np.frombuffer(base64.b64decode(content), table["dtype"]).reshape(table["shape"]).copy()
    return array if kind == "array" else array[()]
