import sys

import pytest


@pytest.fixture(params=["cpprb", "sum tree"])
def either_sampler(request, monkeypatch):
    """The test runs with cpprb, and again as on a Python where cpprb cannot be installed."""
    if request.param == "cpprb":
        pytest.importorskip("cpprb")
    else:
        monkeypatch.setitem(sys.modules, "cpprb", None)
    return request.param
