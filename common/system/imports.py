"""Importing the user's code, named as `package.module:Name` or `path/to/file.py:Name`."""

import importlib
import importlib.util
import sys
import zlib
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from greenroom.common.errors import UsageError


def absolute(reference: str) -> str:
    """The same reference, made independent of the working directory."""
    source, _, name = reference.rpartition(":")
    return f"{Path(source).expanduser().resolve()}:{name}" if source.endswith(".py") else reference


def unplaced(reference: str) -> str:
    """The reference without its folder, so that it still matches after the file is moved."""
    return reference.strip().rpartition("/")[2] if ".py:" in reference else reference.strip()


def import_source(source: str) -> ModuleType:
    """A module by name, or a file, which may then import its siblings."""
    if source.endswith(".py"):
        return _import_file(Path(source).expanduser().resolve())
    if not all(part.isidentifier() for part in source.split(".")):
        raise UsageError(f"{source!r} is neither a module's name nor a .py file.")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return importlib.import_module(source)
    except ModuleNotFoundError as error:
        if error.name is None or not f"{source}.".startswith(f"{error.name}."):
            raise  # the module exists, and one of its own imports failed
        raise UsageError(f"There is no module {source!r}. Install it, or name a file: path/to/file.py:Name.") from None


def import_object(reference: str) -> Any:
    source, _, name = reference.rpartition(":")
    if not source:
        raise UsageError(f"{reference!r} should look like package.module:Name or path/to/file.py:Name.")
    module = import_source(source)
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        defined = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        raise UsageError(f"{source} has no {name!r}. It defines: {', '.join(defined) or 'nothing'}.") from None


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise UsageError(f"There is no file {path}. Check the path, which must exist wherever an actor runs.")
    # The module takes the file's name, so that siblings can import it, unless another module has that name.
    for name in (path.stem, f"{path.stem}_{zlib.crc32(bytes(path)):x}"):
        loaded = sys.modules.get(name)
        if loaded is not None and Path(getattr(loaded, "__file__", None) or "").resolve() == path:
            return loaded
        if loaded is None and name not in sys.stdlib_module_names:
            break
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
