import pytest

from benchmarks.ledger import Ledger


class Trial:
    """CI runs each trial in a short form. At full size its figures are recorded for docs/benchmarks.md."""

    def __init__(self, full):
        self.full = full

    def size(self, short, full):
        return full if self.full else short

    def record(self, name, **figures):
        if self.full:
            Ledger("faults").add({"trial": name} | figures)


@pytest.fixture
def trial(request):
    return Trial(request.config.getoption("--full-faults"))
