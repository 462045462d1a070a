"""How much memory a run can still have."""

import math
import os
import sys

import psutil

from tf2rl_ports.errors import BadInput
from tf2rl_ports.parallel import cgroups
from tf2rl_ports.run.console import size

SHARE = "TF2RL_PORTS_MEMORY_BYTES"
"""The variable by which `reproduce` gives each of its jobs a part."""


def available_bytes() -> int:
    """The machine's free memory, or less where a container, a Slurm job, `ulimit` or `reproduce` sets a limit."""
    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available, cgroups.free_memory()]
    room.append(float(os.environ.get(SHARE) or math.inf) - used.rss)
    if sys.platform == "linux":
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                room.append(limit - taken)
    return int(max(min(room), 0))


def require(needed: float, for_what: str, to_lower: str) -> None:
    if needed > (available := available_bytes()):
        raise BadInput(
            f"{for_what} would need about {size(needed)} of memory, and {size(available)} is available. "
            f"Lower {to_lower}{', or --jobs' if SHARE in os.environ else ''}."
        )
