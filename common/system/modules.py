"""Keeping `sys.modules` true to the user's files, so that this process runs the code that a new one would."""

import logging
import site
import sys
import sysconfig
import zlib
from contextlib import suppress
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

log = logging.getLogger(__name__)

_checksums: dict[ModuleType, tuple[Any, int | None]] = {}
"""Each module's spec, which a reload replaces, and the checksum of the source that it was loaded from."""
edited: set[ModuleType] = set()
"""Modules whose files have changed since they were loaded."""
_set_aside: dict[Path, ModuleType] = {}
"""Modules whose names another folder's have taken for now."""
replaced: list[ModuleType] = []
"""Modules that have left `sys.modules`. The user's script may still hold their classes."""


def user_modules() -> dict[ModuleType, Path]:
    """The loaded modules that are neither installed libraries, nor greenroom, nor the running script."""
    found = {}
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        is_source = isinstance(file, str) and file.endswith(".py") and not file.startswith(_library_folders())
        if is_source and name == module.__name__ and name.partition(".")[0] not in ("greenroom", "__main__"):
            found[module] = Path(str(file)).resolve()
    return found


def note_edits() -> None:
    """Find the modules whose files have changed. It is called as a command starts, so no code changes during one."""
    for module, file in user_modules().items():
        spec, checksum = _checksums.get(module, (None, None))
        if spec is not module.__spec__ or module not in _checksums:
            _checksums[module] = (module.__spec__, source_checksum(file))
            edited.discard(module)
            if not _bytecode_is_stale(module, file):
                continue
        elif source_checksum(file) in (checksum, None):
            continue
        edited.add(module)


def note_imported(modules: dict[ModuleType, Path]) -> None:
    _checksums.update({module: (module.__spec__, source_checksum(file)) for module, file in modules.items()})


def drop_if_edited(root: Path, imported: set[ModuleType]) -> None:
    """If one of the modules under `root` or in `imported` has been edited, let all of them be imported again."""
    related = {x: file for x, file in user_modules().items() if x in imported or _provides(root, x.__name__, file)}
    if changed := edited & related.keys():
        log.info(f"{related[next(iter(changed))]} has changed, so it is imported again.")
        for module in related:
            replaced.append(sys.modules.pop(module.__name__))
            with suppress(OSError):  # bytecode is trusted if the size and the second of the last edit are the same
                Path(vars(module).get("__cached__") or "").unlink()
        edited.difference_update(changed)


def prefer(root: Path) -> None:
    """Let the modules in this folder have their names, even if another folder's of the same names are loaded."""
    sys.path[:] = [str(root), *(entry for entry in sys.path if entry != str(root))]
    for module, file in user_modules().items():
        top = module.__name__.partition(".")[0]
        if not _provides(root, top, file) and (
            (root / f"{top}.py").is_file() or (root / top / "__init__.py").is_file()
        ):
            _set_aside[file] = sys.modules.pop(module.__name__)
            replaced.append(module)
    for file, module in list(_set_aside.items()):
        if _provides(root, module.__name__, file):
            sys.modules.setdefault(module.__name__, _set_aside.pop(file))


def source_checksum(file: Path, start: int = 0) -> int | None:
    """The same for any line endings. None if the file cannot be read."""
    with suppress(OSError):
        return zlib.crc32(file.read_bytes().replace(b"\r", b""), start)
    return None


def _provides(root: Path, name: str, file: Path) -> bool:
    """Whether `file` is the module that an import of `name` finds in `root`."""
    top = name.partition(".")[0].partition("@")[0]
    return file == (root / f"{top}.py").resolve() or file.is_relative_to((root / top).resolve())


def _bytecode_is_stale(module: ModuleType, file: Path) -> bool:
    """For a module that the script imported itself, the header of its .pyc file tells of an edit since then."""
    if sys.dont_write_bytecode or not isinstance(module.__loader__, SourceFileLoader):
        return False
    with suppress(OSError):
        header = Path(vars(module).get("__cached__") or "").read_bytes()[4:16]
        status = file.stat()
        now = b"".join((x % 2**32).to_bytes(4, "little") for x in (0, int(status.st_mtime), status.st_size))
        return header[0] == 0 and header != now
    return False


@cache
def _library_folders() -> tuple[str, ...]:
    return (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
