"""How many compilers a build may run at once."""

import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

COMPILER_BYTES = 700 * 2**20  # The most that GCC takes for any one file.


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """This process's group and those above it. A container has its own at the top, whatever its name."""
    for line in _words(root / "proc/self/cgroup"):
        if (match := re.fullmatch(r"\d+:([^:]*):/(.*)", line)) and (controller in match[1].split(",") or not match[1]):
            group = Path(match[2])
            yield from (root / "sys/fs/cgroup" / match[1] / each for each in (group, *group.parents))


def _numbers(group: Path, *names: str) -> list[int]:
    """Where there is no limit, a file says "max" or -1, which are left out."""
    return [int(word) for name in names for word in _words(group / name) if word.isdigit()]


def usable_cpus(root: Path = Path("/")) -> int:
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _control_groups(root, "cpu"):
        match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period] if period:
                limits.append(math.ceil(quota / period))
    return min(limits)


def usable_memory(root: Path = Path("/")) -> int:
    """In bytes. Linux says what is free. Elsewhere, half is taken to be."""
    words = _words(root / "proc/meminfo")
    if "MemAvailable:" in words:
        limits = [1024 * int(words[words.index("MemAvailable:") + 1])]
    else:
        limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2]
    for group in _control_groups(root, "memory"):
        # The build's own Python has imported torch, which takes about half as much as a compiler.
        limits += [limit - COMPILER_BYTES // 2 for limit in _numbers(group, "memory.max", "memory.limit_in_bytes")]
    return min(limits)


def build_jobs(root: Path = Path("/")) -> int:
    if given := os.environ.get("MAX_JOBS"):
        if not re.fullmatch("[1-9][0-9]*", given):
            sys.exit(f"MAX_JOBS is {given!r}; it must be a number of compilers, 1 or more.")
        return int(given)
    return max(1, min(usable_cpus(root), usable_memory(root) // COMPILER_BYTES))
