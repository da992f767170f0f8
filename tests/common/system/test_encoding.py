import argparse
import collections
import datetime
import functools
import json
import math
import sys
from pathlib import Path

import numpy as np
import pandas
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from greenroom import UsageError
from greenroom.common.system.encoding import MAX_ENCODED_BYTES, decode, encode, is_plain, merge
from greenroom.common.values import config_text, read_config
from support.envs import Sampled
from support.user_envs import Colour, Config, Point


def through_files(value):
    """As a value travels: in JSON to an actor, and in TOML to a later run."""
    encoded = json.loads(json.dumps(encode(value)))
    assert json.dumps(encode(encoded)) == json.dumps(encoded)
    Path("c.toml").write_text(config_text({"x": encoded}), encoding="utf-8")
    return decode(read_config(Path("c.toml"))["x"])


@pytest.mark.parametrize(
    "value",
    [
        {0: 0.0, 1: 1.0, "1": 2.0, None: True, (2, 3): [None, (4,)]},
        [(1, 2), {3}, frozenset(["a"]), b"\0\xff", bytearray(b"a"), 1j, range(3), slice(1, None)],
        [Path("maps/é.txt"), datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, 3), datetime.timedelta(1, 2)],
        [np.float32(0.1), np.float64(0.1), np.int8(3), np.bool_(True), np.datetime64("2020-01-02"), np.dtype("f2")],
        [np.arange(6, dtype=np.int16).reshape(2, 3).T, np.array(["a", "bc"]), np.zeros((0, 2)), np.array(1.5)],
        np.array([(1, 2), None], object),
        [Sampled, math.sqrt, np.tanh, torch.tanh, int, np.float32, functools.partial(max, 1, key=abs)],
        [Colour.RED, Point(1, 2), Config(fee=0.5, shape=(2, 3)), argparse.Namespace(a=(1,))],
        [collections.OrderedDict(b=1, a=2), collections.defaultdict(list, a=[1]), collections.deque([1], 4)],
        spaces.Dict(a=spaces.Box(0, 2, (2,), np.uint8), b=spaces.Tuple([spaces.Discrete(2, start=1)])),
        torch.arange(3.0),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_value_comes_back_with_its_types(value):
    assert repr(through_files(value)) == repr(value)


def test_a_data_frame_comes_back_with_its_index_and_dtypes():
    days = pandas.date_range("2020-01-01", periods=3, tz="Europe/Paris", name="day")
    columns = {
        "price": np.float32([1, np.nan, 3]),
        "name": ["a", None, "c"],
        7: pandas.array([1, None, 3], "Int64"),
        "kind": pandas.Categorical(["y", "x", "y"], ["y", "x"], ordered=True),
        "when": days.tz_localize(None),
        "mixed": [1, "b", (2,)],
    }
    frame = pandas.DataFrame(columns, days)
    for each in (frame, frame.reset_index(), frame.set_index(["name", "kind"]), frame.iloc[:0], frame[[]]):
        pandas.testing.assert_frame_equal(through_files(each), each)
    pandas.testing.assert_series_equal(through_files(frame["kind"]), frame["kind"])
    assert through_files(days[1]) == days[1]


leaves = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=4)


@given(st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=4), inner), max_leaves=8))
def test_plain_json_stays_exactly_as_it_is(value):
    assert json.dumps(encode(value)) == json.dumps(decode(value)) == json.dumps(value)
    assert is_plain(encode(value))


def test_what_cannot_travel_is_refused_or_kept_in_this_process():
    large = np.zeros(MAX_ENCODED_BYTES // 8)
    for value, message in ((lambda: 0, "cannot be sent"), (large, "more than 1,048,576 bytes.*path")):
        with pytest.raises(UsageError, match=message):
            encode({"x": [value]})
        local = {}
        encoded = encode({"x": {"z": value}, "y": (1,)}, local)
        assert decode(encoded, local)["x"]["z"] is value
        with pytest.raises(UsageError, match="came from a script"):
            decode(encoded)


def test_nothing_is_imported_without_permission(tmp_path):
    (tmp_path / "never_imported.py").write_text("def f(): ...")
    for kind in (
        {"$python": "import", "value": "never_imported:f"},
        {"$python": "call", "function": "never_imported:f"},
    ):
        with pytest.raises(UsageError, match=r"never_imported:f.*allow-imports"):
            decode({"x": {"$python": "tuple", "value": [kind]}}, may_import=False)
    assert "never_imported" not in sys.modules
    assert decode(encode([(1,), Path("a"), np.int8(1)]), may_import=False) == [(1,), Path("a"), 1]


@pytest.mark.parametrize(
    "table",
    [
        {"$python": "unheard of"},
        {"$python": "tuple", "value": 3},
        {"$python": "array", "value": "AAAAAAAAAAA=", "dtype": "O", "shape": [1]},
        {"$python": "array", "value": "AAAA", "dtype": "u1", "shape": [10**12]},
    ],
)
def test_a_malformed_value_is_explained(table):
    with pytest.raises(UsageError, match="Cannot rebuild"):
        decode(table)


def test_dicts_are_merged_at_every_depth_whatever_their_keys():
    first = encode({"config": {"fee": 0.5, "n": 20, "size": (1, 2)}, "table": {0: {"a": 1}, 1: 1.0}})
    later = encode({"config": {"n": 5, "size": (3,)}, "table": {0: {"b": 2}}})
    merged = decode(merge(first, later, {"table": {"1": 7, "new": 8}}))
    assert merged == {"config": {"fee": 0.5, "n": 5, "size": (3,)}, "table": {0: {"a": 1, "b": 2}, 1: 7, "new": 8}}
    assert decode(first)["config"]["n"] == 20
