import importlib
import os
import sys
from pathlib import Path

import pytest
import torch

from greenroom.common.system.imports import import_object, import_source, reference_to
from greenroom.common.system.isolation import UserCode
from greenroom.common.system.modules import note_edits
from support.user_files import own_imports, write  # noqa: F401


@pytest.mark.parametrize("package", ["pkg", "code", "my.envs"])
@pytest.mark.parametrize("has_init", [True, False])
def test_a_file_with_relative_imports_is_imported_as_part_of_its_package(package, has_init):
    write(f"{package}/consts.py", "X = 3")
    write(f"{package}/sub/near.py", "Y = 4")
    write(f"{package}/sub/env.py", "from ..consts import X\nfrom . import near\ndef make(): return X + near.Y")
    for folder in (package, f"{package}/sub") * has_init:
        write(f"{folder}/__init__.py", "")
    make = import_object(f"{package}/sub/env.py:make")
    assert make() == 7
    assert import_object(reference_to(make)) is make


def test_a_file_may_import_its_package_by_name_and_otherwise_the_package_is_not_run():
    write("a/named/__init__.py", "X = 1")
    write("a/named/env.py", "from named import X")
    write("b/unused/__init__.py", "raise RuntimeError")
    write("b/unused/other.py", "X = 2")
    assert [import_object(name) for name in ("a/named/env.py:X", "b/unused/other.py:X")] == [1, 2]


def test_files_beside_modules_of_the_same_name_each_get_their_own():
    for folder in "ab":
        write(f"{folder}/config.py", f"NAME = {folder!r}")
        write(f"{folder}/parts/__init__.py", f"NAME = {folder!r}")
        write(f"{folder}/env.py", "import config\ndef names():\n import parts\n return config.NAME + parts.NAME")
    first = import_source("a/env.py")
    assert [import_object(f"{folder}/env.py:names")() for folder in "aba"] == ["aa", "bb", "aa"]
    assert import_source("a/env.py") is first


@pytest.mark.parametrize("source", ["edited.py", "edited"])
@pytest.mark.parametrize("file", ["edited.py", "helper.py"])
def test_an_edit_counts_from_the_next_command_even_within_the_same_second(source, file):
    write("helper.py", "B = 1")
    write("edited.py", "from helper import B\nA = 1\ndef total(): return A + B")
    old = import_object(f"{source}:total")
    status = Path(file).stat()
    write(file, Path(file).read_text().replace("= 1", "= 2"))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert import_object(f"{source}:total")() == 2
    note_edits()
    assert import_object(f"{source}:total")() == import_object(reference_to(old))() == 3


def test_a_module_that_the_script_imported_is_kept_until_it_is_edited(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    write("scripted.py", "A = 1")
    importlib.import_module("scripted")
    write("scripted.py", "A = 22")
    note_edits()
    module = import_source("scripted.py")
    assert module.A == 22
    write("scripted.py", "A = 333")
    importlib.reload(module).A = 4
    note_edits()
    assert import_object("scripted.py:A") == 4


def test_what_an_import_does_to_the_process_reaches_each_use_of_the_module_and_nothing_else(tmp_path):
    write("there/rude.py", "import os, torch\nos.chdir('there')\ntorch.set_default_dtype(torch.float64)")
    for _ in range(2):
        with UserCode():
            import_source(f"{tmp_path}/there/rude.py")
            assert (Path.cwd().name, torch.get_default_dtype()) == ("there", torch.float64)
        import_source("there/rude.py")
        assert (Path.cwd(), torch.get_default_dtype()) == (tmp_path, torch.float32)
