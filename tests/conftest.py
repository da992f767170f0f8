import os

import pytest
import torch
from hypothesis import HealthCheck, settings

from support.processes import Processes

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
torch.set_num_threads(1)
os.environ.setdefault("GRPC_VERBOSITY", "NONE")


def pytest_addoption(parser):
    parser.addoption("--full-faults", action="store_true", help="run tests/faults at full size, and record the figures")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs CUDA")


@pytest.fixture(autouse=True)
def _work_in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _leave_the_users_cache_alone(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def processes(tmp_path):
    """Starts `greenroom` commands, and ends those that the test leaves running."""
    started = Processes(tmp_path)
    yield started
    started.close()
