"""Stands in for `train` in a child of `reproduce`. The variable FATES says what each seed does."""

import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

from tests.report.folders import steady, write_run
from tf2rl_ports.errors import BadInput, exit_code_of
from tf2rl_ports.experiments.child_run import follow_reproduce


def train():
    flags = dict(argument.split("=", 1) for argument in sys.argv[3:])
    seed, folder = int(flags["--seed"]), Path(flags["--out"])
    fate = os.environ.get("FATES", "finish finish").split()[seed]
    print("A notice.", file=sys.stderr)
    if fate == "refuse":
        raise BadInput("It differs:\n  a = 1")
    if fate == "crash":
        raise ZeroDivisionError
    if fate == "kill":
        os.kill(os.getpid(), signal.SIGKILL)

    def save(*_):
        time.sleep(0.3)
        (folder / "saved").touch()
        sys.exit(143)

    signal.signal(signal.SIGTERM, save)
    shutil.rmtree(folder, ignore_errors=True)
    write_run(folder, steady(seed), preset=sys.argv[2], seed=seed)
    call = {
        "arguments": sys.argv[1:],
        "threads": os.environ.get("TF_NUM_INTRAOP_THREADS"),
        "gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
        "pid": os.getpid(),
    }
    (folder / "call.partial").write_text(json.dumps(call))
    (folder / "call.partial").rename(folder / "call.json")
    if fate == "wait":
        time.sleep(300)
    return 0


if __name__ == "__main__":
    follow_reproduce()
    sys.exit(exit_code_of(train))
