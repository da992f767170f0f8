"""How much of the machine this process may use, inside a container too."""

import math
import os
from contextlib import suppress
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def usable_cores(cgroup: Path = CGROUP, membership: Path = MEMBERSHIP) -> int:
    """The smallest of the affinity mask and the CPU quotas of this process's cgroups."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for folder in _cgroups("cpu", cgroup, membership):
        version_1 = _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        match _numbers(folder / "cpu.max") or version_1:
            case [quota, period]:
                limits.append(math.ceil(quota / period))
    return min(limits)


def usable_memory_bytes(cgroup: Path = CGROUP, membership: Path = MEMBERSHIP) -> int:
    """The smallest of the machine's memory and the limits of this process's cgroups."""
    limits = [psutil.virtual_memory().total]
    for folder in _cgroups("memory", cgroup, membership):
        limits += _numbers(folder / "memory.max") + _numbers(folder / "memory.limit_in_bytes")
    return min(limits)


def _cgroups(controller: str, root: Path, membership: Path) -> set[Path]:
    """The folders of this process's cgroup and all its ancestors, for cgroups v1 and v2. Any may set a limit."""
    folders = {root, root / controller}
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                mount = root / controller if controllers else root
                group = Path(name.lstrip("/"))
                folders |= {mount / path for path in (group, *group.parents)}
    return folders


def _numbers(path: Path) -> list[int]:
    """The numbers in a cgroup file; none if it is missing or says that there is no limit."""
    try:
        words = path.read_text().split()
    except OSError:
        return []
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []
