"""Divides cores, memory and GPUs among the runs that train at one time."""

import itertools
import logging
import os
import subprocess

from tf2rl_ports.errors import BadInput
from tf2rl_ports.parallel import cgroups
from tf2rl_ports.parallel.processes import core_count
from tf2rl_ports.run import memory
from tf2rl_ports.run.console import size

logger = logging.getLogger(__name__)

THREADS, GPUS = "TF_NUM_INTRAOP_THREADS", "CUDA_VISIBLE_DEVICES"
MIN_BYTES = 900e6
"""What a run takes before it stores anything: mostly TensorFlow."""

Slot = dict[str, str]
"""The environment variables that limit a run to its part of the machine."""


def slots(jobs: int, devices: int | str | None) -> list[Slot]:
    """One for each of the runs that may train at a time."""
    common = _memory_limit(jobs) | _thread_limit(jobs)
    if jobs > core_count():
        logger.warning(
            "%d jobs share %d cores, so they finish no sooner than fewer would.", jobs, core_count()
        )
    return [common | ({GPUS: ",".join(gpus)} if gpus else {}) for gpus in _assign_gpus(jobs, devices)]


def _thread_limit(jobs: int) -> Slot:
    """Splits the cores between the jobs, unless the user has chosen a thread count."""
    # Left alone, TensorFlow counts the cores that it may run on, whatever the quota.
    if THREADS in os.environ or (jobs == 1 and cgroups.cpu_quota() > core_count()):
        return {}
    return {THREADS: str(max(core_count() // jobs, 1))}


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES would name them. TensorFlow is not asked, since it would take memory on each."""
    if GPUS in os.environ:
        names = (name.strip() for name in os.environ[GPUS].split(","))
        # CUDA stops reading at the first entry that names no device, such as -1.
        return list(itertools.takewhile(lambda name: name.isdigit() or name[:3] in ("GPU", "MIG"), names))
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    return [str(index) for index in range(sum(line.startswith("GPU ") for line in listing.splitlines()))]


def _memory_limit(jobs: int) -> Slot:
    """Replays fill slowly, so each of several runs would otherwise count on the same free memory."""
    if jobs == 1:
        return {}
    available = memory.available_bytes()
    if jobs * MIN_BYTES > available:
        raise BadInput(
            f"{jobs:,} jobs need at least {size(jobs * MIN_BYTES)} of memory, and {size(available)} is "
            f"available. Lower --jobs to {max(int(available // MIN_BYTES), 1)}."
        )
    return {memory.SHARE: str(available // jobs)}


def _assign_gpus(jobs: int, devices: int | str | None) -> list[list[str]]:
    gpus = [] if jobs == 1 or devices == "cpu" else visible_gpus()
    if not gpus:
        return [[] for _ in range(jobs)]
    each = max(len(gpus) // jobs, 1) if devices == "all" else int(devices or 1)
    if each > len(gpus):
        raise BadInput(f"--devices {each} asks for more GPUs than the {len(gpus)} that are visible.")
    if jobs * each > len(gpus):
        logger.info("%d jobs of %d GPUs each share the %d that are visible.", jobs, each, len(gpus))
    return [[gpus[(job * each + place) % len(gpus)] for place in range(each)] for job in range(jobs)]
