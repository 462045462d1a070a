"""The memory limit and CPU quota that a container or a Slurm job puts on this process, in cgroups v1 or v2."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

ROOT, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def free_memory() -> float:
    """Bytes left under the tightest limit, counting every process that shares it. Cached files give way."""
    free = math.inf
    for group in _groups("memory"):
        limit = _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
        if limit and limit[0].isdigit():
            words = _words(group / "memory.stat")
            used = dict(zip(words[::2], words[1::2], strict=False))
            names = ("anon", "shmem") if "anon" in used else ("total_rss", "total_shmem")
            free = min(free, int(limit[0]) - sum(int(used.get(name, 0)) for name in names))
    return free


def cpu_quota() -> float:
    """In cores; infinite if there is none."""
    cores = math.inf
    for group in _groups("cpu"):
        words = _words(group / "cpu.max")
        words = words or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdigit():
            cores = min(cores, int(words[0]) / int(words[1]))
    return cores


def _groups(controller: str) -> Iterator[Path]:
    """This process's group and those above it, since each one's limit binds."""
    for line in _words(MEMBERSHIP):
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            yield from (ROOT / controllers / level for level in (own, *own.parents))


def _words(path: Path) -> list[str]:
    with contextlib.suppress(OSError):
        return path.read_text().split()
    return []
