"""Stands in for `train` in a child of `reproduce`. The variable FATES says what each seed does."""

import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

from tests.report.folders import steady, write_run
from tf2rl_ports.errors import BadInput


def train(target, *, seed, out, **flags):
    folder = Path(out)
    fate = [*os.environ.get("FATES", "").split(), *["finish"] * 20][seed]
    print("A notice.", file=sys.stderr)
    if fate == "refuse":
        raise BadInput("It differs:\n  a = 1")
    if fate == "crash":
        raise ZeroDivisionError
    if fate == "kill":
        os.kill(os.getpid(), signal.SIGKILL)

    def save(*_):
        time.sleep(0.3)
        record = json.loads((folder / "run.json").read_text())
        saved = {"status": "interrupted", "saved_steps": None if fate == "stall" else 100}
        (folder / "run.json").write_text(json.dumps(record | saved))
        sys.exit(143)

    signal.signal(signal.SIGTERM, save)
    shutil.rmtree(folder, ignore_errors=True)
    write_run(folder, steady(seed), preset=target.port, seed=seed, total_steps=40_000)
    call = {
        "flags": {name: value for name, value in flags.items() if value},
        "bindings": {each.name: each.value for each in target.added},
        "threads": os.environ.get("TF_NUM_INTRAOP_THREADS"),
        "gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
        "pid": os.getpid(),
    }
    (folder / "call.partial").write_text(json.dumps(call))
    (folder / "call.partial").rename(folder / "call.json")
    if fate in ("wait", "stall"):
        time.sleep(300)


def call_of(folder):
    return json.loads((folder / "call.json").read_text())


def has_saved(folder):
    return json.loads((folder / "run.json").read_text())["status"] == "interrupted"


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def wait_for_calls(out, seeds):
    folders = [out / f"dqn-default-seed{seed}" for seed in range(seeds)]
    wait_for(lambda: all((folder / "call.json").exists() for folder in folders))
    return folders
