"""Cores, memory and GPUs are divided among the jobs, within the limits of a container or a Slurm job."""

import os
import types

import psutil
import pytest

from tf2rl_ports.errors import BadInput
from tf2rl_ports.experiments.local import GPUS, THREADS, slots
from tf2rl_ports.parallel import resources

GB = 10**9
# A job of 4 cores and 8 GB, of which others hold 2 GB, and cached files much of the rest. Its step has no limit.
CGROUPS = {
    "0::/job/step": {
        "job/cpu.max": "400000 100000",
        "job/memory.max": 8 * GB,
        "job/memory.stat": f"anon {2 * GB}\nfile {5 * GB}\nshmem 0",
        "job/step/cpu.max": "max 100000",
        "job/step/memory.max": "max",
    },
    "4:memory:/job/step\n2:cpu,cpuacct:/job/step": {
        "cpu,cpuacct/job/cpu.cfs_quota_us": 400_000,
        "cpu,cpuacct/job/cpu.cfs_period_us": 100_000,
        "cpu,cpuacct/job/step/cpu.cfs_quota_us": -1,
        "cpu,cpuacct/job/step/cpu.cfs_period_us": 100_000,
        "memory/job/memory.limit_in_bytes": 8 * GB,
        "memory/job/memory.stat": f"total_cache {5 * GB}\ntotal_rss {2 * GB}",
        "memory/job/step/memory.limit_in_bytes": 2**63,
    },
}


@pytest.fixture(autouse=True)
def large_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "ROOT", tmp_path)
    monkeypatch.setattr(resources, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(available=500 * GB))
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in (THREADS, GPUS, resources.SHARE):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize("membership", CGROUPS, ids=["v2", "v1"])
def test_jobs_divide_a_cgroups_limits_and_not_the_machine(tmp_path, membership):
    assert slots(1, None) == [{}]
    for name, text in {"membership": membership, **CGROUPS[membership]}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert slots(1, None) == [{THREADS: "4"}]
    assert slots(2, None) == [{THREADS: "2", resources.SHARE: str(3 * GB)}] * 2
    with pytest.raises(BadInput, match=r"6\.0 GB is available\. Lower --jobs to 6"):
        slots(7, None)


def test_a_run_must_fit_in_its_share(monkeypatch):
    resources.require_memory(100 * GB, "The replay", "its size")
    monkeypatch.setenv(resources.SHARE, slots(8, None)[0][resources.SHARE])
    with pytest.raises(BadInput, match="Lower its size, or --jobs"):
        resources.require_memory(100 * GB, "The replay", "its size")


def test_a_thread_count_that_the_user_chose_stands(monkeypatch):
    monkeypatch.setenv(THREADS, "5")
    assert THREADS not in slots(2, None)[0]


@pytest.mark.parametrize(
    ("visible", "jobs", "devices", "dealt"),
    [
        ("0,1", 2, None, ["0", "1"]),
        ("3, 5", 3, 1, ["3", "5", "3"]),
        ("0,1,2,3", 2, "2", ["0,1", "2,3"]),
        ("GPU-a,GPU-b,GPU-c,GPU-d,GPU-e", 2, "all", ["GPU-a,GPU-b", "GPU-c,GPU-d"]),
        ("2,-1,0", 2, None, ["2", "2"]),
        ("0,1", 1, None, [None]),
        ("0,1", 2, "cpu", [None, None]),
        ("", 2, 2, [None, None]),
    ],
)
def test_the_visible_gpus_are_dealt_out(monkeypatch, visible, jobs, devices, dealt):
    monkeypatch.setenv(GPUS, visible)
    assert [slot.get(GPUS) for slot in slots(jobs, devices)] == dealt


def test_the_driver_names_the_gpus_if_the_user_does_not(tmp_path):
    listing = r"GPU 0: A (UUID: GPU-a)\n  MIG 1g Device 0: (UUID: MIG-c)\nGPU 1: B (UUID: GPU-b)\n"
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{listing}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert [slot[GPUS] for slot in slots(3, None)] == ["0", "1", "0"]
    with pytest.raises(BadInput, match="more GPUs than the 2"):
        slots(2, 3)
