"""Writing source files in a test."""

import sys
import textwrap
from pathlib import Path

import pytest

from greenroom.common.system.modules import user_modules


@pytest.fixture(autouse=True)
def own_imports(tmp_path, monkeypatch):
    """Forgets the modules that a test writes, so that another can use their names."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for module in user_modules():
        if Path(module.__file__).is_relative_to(tmp_path):
            del sys.modules[module.__name__]
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(vars(module).get("__path__", "")):
            del sys.modules[name]


def write(name, source):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(textwrap.dedent(source))
