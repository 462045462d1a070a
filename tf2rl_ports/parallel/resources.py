"""What the machine, a container or a Slurm job gives this process: cores, memory and fellow tasks."""

import contextlib
import math
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import psutil

from tf2rl_ports.errors import BadInput

SHARE = "TF2RL_PORTS_MEMORY_BYTES"
"""The variable by which `reproduce` gives each of its jobs a part."""
ROOT, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_SIZES = ("SLURM_NTASKS", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_NODES")
_SLURMS_PMI = ("PMI_RANK", "PMI_SIZE")


def core_count() -> int:
    """The cores that this process may use, which a scheduler or a CPU quota may have made fewer."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cores, cpu_quota()))


def available_bytes() -> int:
    """The machine's free memory, or less where a container, a Slurm job, `ulimit` or `reproduce` sets a limit."""
    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available, free_memory()]
    room.append(float(os.environ.get(SHARE) or math.inf) - used.rss)
    if sys.platform == "linux":
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                room.append(limit - taken)
    return int(max(min(room), 0))


def require_memory(needed: float, for_what: str, to_lower: str) -> None:
    if needed > (available := available_bytes()):
        raise BadInput(
            f"{for_what} would need about {size(needed)} of memory, and {size(available)} is available. "
            f"Lower {to_lower}{', or --jobs' if SHARE in os.environ else ''}."
        )


def size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"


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
    """This process's group and those above it, in cgroups v1 or v2, since each one's limit binds."""
    for line in _words(MEMBERSHIP):
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            yield from (ROOT / controllers / level for level in (own, *own.parents))


def _words(path: Path) -> list[str]:
    with contextlib.suppress(OSError):
        return path.read_text().split()
    return []


def own_variables(variables: Mapping[str, str]) -> Mapping[str, str]:
    """Without the size of an interactive shell's step, whose other tasks do not run this command.

    That tells a task that `srun` started from a command that only inherits the variables of `srun --pty bash`.
    """
    if (
        "SLURM_PTY_PORT" not in variables
        or variables.get("SLURM_PROCID", "0") != "0"
        or _is_a_task(variables)
    ):
        return variables
    # MPICH's own mpiexec, started in that shell, sets PMI's variables anew.
    inherited = _SIZES if "MPI_LOCALNRANKS" in variables else _SIZES + _SLURMS_PMI
    return {name: value for name, value in variables.items() if name not in inherited}


def _is_a_task(variables: Mapping[str, str]) -> bool:
    """`srun` and `sbatch`, typed in that shell, pass its variables on too. But their tasks have no terminal."""
    with contextlib.suppress(psutil.Error):
        here = psutil.Process()
        for task in (here, *here.parents()):
            if str(task.pid) == variables.get("SLURM_TASK_PID"):
                in_batch_script = any(".batch]" in word for word in psutil.Process(task.ppid()).cmdline())
                return not in_batch_script and (task == here or task.terminal() is None)
    return False
