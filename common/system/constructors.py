"""The call that rebuilds a value, for the types of Python, pandas, torch and gymnasium that envs take as arguments."""

import argparse
import dataclasses
import datetime
import importlib
import sys
import types
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple


class Call(NamedTuple):
    function: Callable[..., Any]
    arguments: list[Any]
    keywords: dict[str, Any]


_ARGUMENTS: dict[type, Callable[[Any], list[Any]]] = {
    range: lambda x: [x.start, x.stop, x.step],
    slice: lambda x: [x.start, x.stop, x.step],
    bytearray: lambda x: [bytes(x)],
    datetime.timedelta: lambda x: [x.days, x.seconds, x.microseconds],
    Decimal: lambda x: [str(x)],
    Fraction: lambda x: [str(x)],
    Counter: lambda x: [dict(x)],
    OrderedDict: lambda x: [list(x.items())],
    defaultdict: lambda x: [x.default_factory, dict(x)],
    deque: lambda x: [list(x), x.maxlen],
}


def as_call(value: Any) -> Call | None:
    kind = type(value)
    library = kind.__module__.partition(".")[0]
    if kind in _ARGUMENTS:
        return Call(kind, _ARGUMENTS[kind](value), {})
    if kind is partial:
        return Call(partial, [value.func, *value.args], value.keywords)
    if kind in (types.SimpleNamespace, argparse.Namespace):
        return Call(kind, [], vars(value))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return Call(kind, list(value), {})
    if dataclasses.is_dataclass(kind) and not hasattr(kind, "__post_init__"):  # which might change the fields again
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(kind) if field.init}
        return Call(kind, [], fields) if getattr(value, "__dict__", fields).keys() <= fields.keys() else None
    if library in _BY_LIBRARY:
        return _BY_LIBRARY[library](value, sys.modules[library])
    return None


def _from_numpy(value: Any, numpy: Any) -> Call | None:
    return Call(numpy.dtype, [value.str], {}) if isinstance(value, numpy.dtype) and not value.names else None


def _from_torch(value: Any, torch: Any) -> Call | None:
    is_data = type(value) is torch.Tensor and value.is_cpu and not value.requires_grad and value.dtype != torch.bfloat16
    return Call(torch.from_numpy, [value.numpy()], {}) if is_data else None


def _from_gymnasium(value: Any, gymnasium: Any) -> Call | None:
    spaces, kind = gymnasium.spaces, type(value)
    arguments = {
        spaces.Box: ("low", "high", "shape", "dtype"),
        spaces.Discrete: ("n", "start"),
        spaces.MultiDiscrete: ("nvec", "dtype", "start"),
        spaces.MultiBinary: ("n",),
        spaces.Tuple: ("spaces",),
    }
    if kind is spaces.Dict:
        return Call(kind, [list(value.spaces.items())], {})
    return Call(kind, [], {name: getattr(value, name) for name in arguments[kind]}) if kind in arguments else None


def _from_pandas(value: Any, pandas: Any) -> Call | None:
    kind = type(value)
    if kind is pandas.DataFrame:
        columns = [value.iloc[:, place].array for place in range(value.shape[1])]
        return Call(data_frame, [columns, value.columns, value.index], {})
    if kind is pandas.Series:
        return Call(kind, [value.array, value.index], {"name": value.name, "dtype": str(value.dtype)})
    if kind is pandas.RangeIndex:
        return Call(kind, [value.start, value.stop, value.step], {"name": value.name})
    if kind is pandas.MultiIndex:
        return Call(kind, [list(value.levels), list(value.codes)], {"names": list(value.names)})
    if kind is pandas.DatetimeIndex:
        return Call(kind, [value.array], {"name": value.name, "freq": value.freqstr})
    if isinstance(value, pandas.Index):
        return Call(pandas.Index, [value.array], {"name": value.name, "dtype": str(value.dtype)})
    if kind is pandas.Timestamp:
        return Call(kind, [value.isoformat()], {"tz": value.tz and str(value.tz)})
    if kind is pandas.Timedelta:
        return Call(kind, [value.to_timedelta64()], {})
    if kind is pandas.Categorical:
        return Call(categorical, [value.codes, value.categories, value.ordered], {})
    if kind is pandas.arrays.DatetimeArray:
        return Call(datetimes, [value.to_numpy(f"datetime64[{value.unit}]"), value.tz and str(value.tz)], {})
    if kind in (pandas.arrays.NumpyExtensionArray, pandas.arrays.TimedeltaArray):
        return Call(sys.modules["numpy"].asarray, [value.to_numpy()], {})
    if isinstance(value, pandas.api.extensions.ExtensionArray):
        return Call(pandas.array, [value.to_numpy(object, na_value=None)], {"dtype": str(value.dtype)})
    return None


# Stored runs name the three functions below, so they must keep their names and their module.


def data_frame(columns: list[Any], labels: Any, index: Any) -> Any:
    pandas = importlib.import_module("pandas")
    frame = pandas.DataFrame(
        {place: pandas.Series(x, dtype=x.dtype) for place, x in enumerate(columns)}, range(len(index))
    )
    return frame.set_axis(labels, axis=1).set_axis(index)


def categorical(codes: Any, categories: Any, ordered: bool) -> Any:
    return importlib.import_module("pandas").Categorical.from_codes(codes, categories, ordered)


def datetimes(utc: Any, zone: str | None) -> Any:
    times = importlib.import_module("pandas").array(utc)
    return times.tz_localize("UTC").tz_convert(zone) if zone else times


_BY_LIBRARY = {"numpy": _from_numpy, "torch": _from_torch, "gymnasium": _from_gymnasium, "pandas": _from_pandas}
