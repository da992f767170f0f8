import pytest
from hypothesis import given
from hypothesis import strategies as st

from greenroom import UsageError
from greenroom.common.values import MAX_CONFIG_BYTES, config_text, parse_assignments, read_config

TYPED = {
    "1e6": 1_000_000,
    "1_000_000": 1_000_000,
    "100k": 100_000,
    "1.5M": 1_500_000,
    "3e-4": 0.0003,
    "1.0": 1.0,
    "True": True,
    "false": False,
    "None": None,
    "[64,64]": [64, 64],
    "(3, 4)": (3, 4),
    "SAC": "SAC",
    "4x4": "4x4",
    "007": "007",
    '"100k"': "100k",
    "maps/é 1.txt": "maps/é 1.txt",
}


@pytest.mark.parametrize("text", TYPED)
def test_a_value_means_the_same_in_a_flag_and_in_a_file(text, tmp_path):
    (tmp_path / "c.toml").write_text(f"key = {text}  # why\n", encoding="utf-8")
    for values in (parse_assignments([f"key={text}"]), read_config(tmp_path / "c.toml")):
        assert values == {"key": TYPED[text]}
        assert type(values["key"]) is type(TYPED[text])


@pytest.mark.parametrize("meant", [{0: 0.0, 1: 1.0}, {"a": [1, None]}, [(1, 2), (3, 4)], ((1, 2), "a"), {1, 2}])
def test_a_flag_may_hold_a_python_literal(meant):
    assert parse_assignments([f"key={meant!r}"]) == {"key": meant}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(encoding, newline, tmp_path):
    path = tmp_path / "mes réglages.toml"
    path.write_bytes(newline.join(["steps = 5k", "[env_args]", 'name = "é"']).encode(encoding))
    assert read_config(path) == {"steps": 5000, "env_args": {"name": "é"}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"gamma 0.9", "not valid TOML.*line 1"),
        (b"a = 1\na = 2", "not valid TOML"),
        (b"hidden = [64, 64", "not valid TOML"),
        (b'a = 1\nname = "\xe9"', "Line 2 .* not UTF-8"),
        (b"#" * (MAX_CONFIG_BYTES + 1), "larger than"),
        (b"a = " + b"[" * 100_000, "nested too deeply"),
    ],
    ids=["no equals", "twice", "open list", "latin-1", "huge", "deep"],
)
def test_a_broken_file_is_refused_with_the_place(content, message, tmp_path):
    (tmp_path / "c.toml").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        read_config(tmp_path / "c.toml")


plain = st.none() | st.booleans() | st.integers(-(2**62), 2**62) | st.floats(-1e15, 1e15) | st.text(max_size=8)


@given(values=st.dictionaries(st.text(max_size=5), plain | st.lists(plain, max_size=3), max_size=4))
def test_a_written_config_reads_back_unchanged(values, tmp_path):
    (tmp_path / "c.toml").write_text(config_text({"env_args": values}), encoding="utf-8")
    assert read_config(tmp_path / "c.toml") == {"env_args": values}


def test_a_no_break_space_from_a_web_page_is_a_space(tmp_path):
    (tmp_path / "c.toml").write_text('algo\xa0=\xa0"dqn"\nsteps =\xa05', encoding="utf-8")
    assert read_config(tmp_path / "c.toml") == {"algo": "dqn", "steps": 5}
