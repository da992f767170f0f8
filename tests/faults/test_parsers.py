import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import fuzz
from support.processes import ROOT


@pytest.fixture(scope="module")
def parsers(tmp_path_factory):
    return fuzz.Parsers(tmp_path_factory.mktemp("journal"))


@pytest.mark.parametrize("name", fuzz.Parsers.NAMES)
def test_damaged_input_is_refused_clearly_or_is_still_sound(name, parsers):
    outcomes = set()

    @given(st.randoms(use_true_random=True))
    def check(rng):
        outcomes.add(parsers.outcome(name, rng))

    check()
    assert "refused" in outcomes


@pytest.mark.slow
def test_no_parser_crashes_or_outgrows_a_memory_cap(processes, trial, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    command = processes.python("-m", "support.fuzz", trial.size(1000, 20_000))
    assert command.process.wait() == 0, command.stderr
    outcomes = json.loads(command.stdout)
    assert outcomes["refused"] > outcomes["sound"]
    trial.record("fuzz", **outcomes)
