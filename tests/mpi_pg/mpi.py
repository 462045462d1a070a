"""Real MPI jobs for the tests."""

import importlib.util
import os
import shutil
import subprocess

import pytest

from tests.support import command_environment

needs_mpi = pytest.mark.skipif(
    not (os.environ.get("CI") or (shutil.which("mpiexec") and importlib.util.find_spec("mpi4py"))),
    reason="needs Open MPI and mpi4py",
)


def under_mpiexec(ranks, *command):
    flags = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--timeout", "400"]
    return subprocess.run(
        ["mpiexec", *flags, "-n", str(ranks), *command],
        env=command_environment(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
