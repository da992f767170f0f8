"""How much of the machine this process may use, inside a container too."""

import math
import os
from contextlib import suppress
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")


def usable_cores(cgroup: Path = CGROUP) -> int:
    """The smaller of the affinity mask and the CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _numbers(cgroup / "cpu.max") or [
        *_numbers(cgroup / "cpu/cpu.cfs_quota_us"),
        *_numbers(cgroup / "cpu/cpu.cfs_period_us"),
    ]
    return min(cores, math.ceil(quota[0] / quota[1])) if len(quota) == 2 else cores


def usable_memory_bytes(cgroup: Path = CGROUP, membership: Path = Path("/proc/self/cgroup")) -> int:
    """The least of the machine's memory, the container's limit and those of the groups that a scheduler put us in."""
    own = [Path()]
    with suppress(OSError):
        own += [Path(line.split(":", 2)[-1].lstrip("/")) for line in membership.read_text().splitlines()]
    groups = {group for path in own for group in (path, *path.parents)}
    files = [x for group in groups for x in (group / "memory.max", "memory" / group / "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(limit for file in files for limit in _numbers(cgroup / file))])


def _numbers(path: Path) -> list[int]:
    """The numbers in a cgroup file; none if it is missing or says that there is no limit."""
    try:
        words = path.read_text().split()
    except OSError:
        return []
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []
