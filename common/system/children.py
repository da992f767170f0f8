"""Child processes that cannot outlive their parent."""

import os
import secrets
import subprocess
import sys
import weakref
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import psutil

from greenroom.common.system import reaper
from greenroom.common.system.reaper import MARK_PREFIX, ProcessTree, kill_trees

_NEW_WINDOWS_GROUP = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)
_DETACH = "import subprocess, sys; subprocess.Popen(sys.argv[1:], stdin=sys.stdin)"


def child_environment() -> dict[str, str]:
    """Environment variables with which another Python imports what this one can, and computes on one thread."""
    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    return os.environ | one_thread | {"PYTHONPATH": os.pathsep.join(path or "." for path in sys.path)}


class Child(subprocess.Popen[bytes]):
    """`python -m MODULE`, in a process group of its own, which the terminal's Ctrl-C does not reach."""

    def __init__(self, module: str, *arguments: object, **options: Any) -> None:
        mark = MARK_PREFIX + secrets.token_hex(8).upper()
        super().__init__(
            [sys.executable, "-P", "-m", module, *map(str, arguments)],
            stdin=options.pop("stdin", subprocess.DEVNULL),
            env=child_environment() | {mark: "1"},
            process_group=None if options.get("start_new_session") else 0,
            creationflags=_NEW_WINDOWS_GROUP,
            **options,
        )
        self._tree = ProcessTree(self.pid, mark, psutil.Process(self.pid).create_time())
        self._reaper: _Reaper | None = _reapers.get(os.getpid()) or _Reaper()
        self._reaper.tell(*self._tree)

    def end_group(self) -> None:
        """Kill it and every process that it has started."""
        self.end_groups([self])

    @staticmethod
    def end_groups(children: Collection["Child"]) -> None:
        """The same for many, with one search of the process table."""
        kill_trees([child._tree for child in children if child._reaper is not None])
        for child in children:
            if child._reaper is not None:
                child._reaper.tell(child.pid)
                child._reaper = None
            child.wait()


class _Reaper:
    """A small process that kills this one's children if it dies, even those that are frozen or stuck in native code.

    It is detached, so that it survives whatever kills this process's tree. It exits when no `Child` refers to it.
    """

    def __init__(self) -> None:
        reading, self._writing = os.pipe()
        weakref.finalize(self, os.close, self._writing)
        with os.fdopen(reading, "rb") as pipe:
            subprocess.call(
                [sys.executable, "-I", "-S", "-c", _DETACH, sys.executable, "-P", reaper.__file__],
                stdin=pipe,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=child_environment(),
                start_new_session=True,
                creationflags=_NEW_WINDOWS_GROUP,
            )
        _reapers[os.getpid()] = self

    def tell(self, *words: object) -> None:
        with suppress(OSError):  # someone has killed it
            os.write(self._writing, f"{' '.join(map(str, words))}\n".encode())


_reapers: weakref.WeakValueDictionary[int, _Reaper] = weakref.WeakValueDictionary()
"""By the pid of the process that each serves, so that a fork gets its own."""
