"""How much memory a run can still have."""

import contextlib
from pathlib import Path

import psutil

from tf2rl_ports.errors import BadInput
from tf2rl_ports.run.console import size

_CGROUPS = Path("/sys/fs/cgroup")


def available_bytes() -> int:
    """The machine's free memory, or less where a container or a Slurm job sets a limit."""
    used_here = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(limit - used_here for limit in _cgroup_limits())])


def require(needed: float, for_what: str, to_lower: str) -> None:
    if needed > (available := available_bytes()):
        raise BadInput(
            f"{for_what} would need about {size(needed)} of memory, and {size(available)} is available. "
            f"Lower {to_lower}."
        )


def _cgroup_limits() -> list[int]:
    limits = []
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers not in ("", "memory"):
                continue
            own = Path(group.lstrip("/"))
            for level in (own, *own.parents):
                file = (
                    _CGROUPS
                    / controllers
                    / level
                    / ("memory.limit_in_bytes" if controllers else "memory.max")
                )
                if file.is_file() and (text := file.read_text().strip()).isdigit():
                    limits.append(int(text))
    return limits
