"""Killing a child process with everything that it has started, and the program that does so if its parent dies.

The program is run as a file, so this module imports nothing from greenroom.
"""

import os
import sys
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import psutil

KILL = 9  # SIGKILL, which Windows does not define. There, os.kill terminates a process with this status.
MARK_PREFIX = "GREENROOM_CHILD_"


class ProcessTree(NamedTuple):
    pid: int
    mark: str
    """A variable in the root's environment. Descendants inherit it, so orphans in other sessions are found too."""
    started_at: float


def kill_trees(trees: Collection[ProcessTree]) -> None:
    """Kill the roots, their descendants and their process groups. If this process is among them, it goes last."""
    killed = {os.getpid()}
    while trees and (found := _members(trees) - killed):  # again, since one may have forked meanwhile
        killed |= found
        for pid in found:
            with suppress(OSError):
                os.kill(pid, KILL)
    for tree in trees if hasattr(os, "killpg") else ():
        with suppress(OSError):
            os.killpg(tree.pid, KILL)


def _members(trees: Collection[ProcessTree]) -> set[int]:
    roots = {tree.pid for tree in trees}
    marks = {tree.mark for tree in trees}
    earliest = min(tree.started_at for tree in trees)
    members: list[int] = []
    children: dict[int, list[int]] = defaultdict(list)
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            children[process.ppid()].append(pid)
            if pid in roots or (process.create_time() >= earliest and not marks.isdisjoint(process.environ())):
                members.append(pid)
    for pid in members:
        members += children.pop(pid, [])
    return set(members)


def main() -> None:
    """Each line of input adds a tree, or withdraws one by its pid alone. The input ends when the parent dies."""
    trees: dict[str, ProcessTree] = {}
    for line in sys.stdin:
        match line.split():
            case [pid, mark, started_at]:
                trees[pid] = ProcessTree(int(pid), mark, float(started_at))
            case [pid]:
                trees.pop(pid, None)
    kill_trees(trees.values())


if __name__ == "__main__":
    main()
