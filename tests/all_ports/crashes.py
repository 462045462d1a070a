"""Kills real training processes at random moments, continues them, and checks what comes out.

python -m tests.all_ports.crashes --kills 13      # for each port
"""

import argparse
import collections
import random
import signal
import tempfile
import time
from pathlib import Path

import psutil

import tests.conftest  # noqa: F401  (starts TensorFlow as the command does)
import tf2rl_ports
from tests.all_ports.tiny import PRESETS, SYNCHRONOUS, tiny
from tests.support import assert_same_run, checkpoint_steps, record, rows, started, tags, untimed, wait_until
from tf2rl_ports.run.checkpoints import Checkpoints

FAULTS = ("kill", "kill_while_saving", "terminate", "interrupt_twice", "kill_while_starting")
# Far enough that no attempt finishes, and within every schedule.
FAR = 60_000


def crash_once(port, out, fault, rng):
    bindings = [f"-p={binding}" for binding in (*tiny(PRESETS[port]), f"{port}.checkpoint_seconds = 0.05")]
    began, before = time.time(), set(Checkpoints(out).listed())
    with started("train", PRESETS[port], "--out", out, "--steps", FAR, *bindings) as process:
        if fault == "kill_while_starting":
            wait_until(
                lambda: (out / "run.json").exists() and (out / "run.json").stat().st_mtime > began, process
            )
        else:
            wait_until(lambda: set(Checkpoints(out).listed()) - before and _saved_steps(out), process)
            time.sleep(rng.uniform(0, 0.3))
        family = psutil.Process(process.pid).children(recursive=True)
        while fault == "kill_while_saving" and not (out / "checkpoints" / "next.partial").exists():
            assert process.poll() is None
            time.sleep(0.0002)
        if fault == "interrupt_twice":
            process.send_signal(signal.SIGINT)
            time.sleep(rng.uniform(0.001, 0.02))
        number = {"terminate": signal.SIGTERM, "interrupt_twice": signal.SIGINT}.get(fault, signal.SIGKILL)
        process.send_signal(number)
        errors = process.communicate(timeout=120)[1]
    expected = {
        signal.SIGTERM: [143],
        signal.SIGINT: [130, -signal.SIGINT],
        signal.SIGKILL: [-signal.SIGKILL],
    }
    assert process.returncode in expected[number], errors
    assert "Traceback" not in errors and "damaged" not in errors, errors
    if fault == "terminate":
        assert (record(out)["status"], record(out)["agent_steps"]) == ("interrupted", _saved_steps(out))
    wait_until(lambda: not any(map(_is_running, family)), seconds=60)


def survive(port, faults, folder, seed):
    out, rng = Path(folder, "crashed"), random.Random(seed)
    for fault in faults:
        crash_once(port, out, fault, rng)
    options = {"steps": checkpoint_steps(out) + 100, "bindings": tiny(PRESETS[port])}
    assert tf2rl_ports.train(PRESETS[port], out=out, **options).status == "finished"
    _assert_logs_are_whole(out)
    if port in SYNCHRONOUS:
        unbroken = tf2rl_ports.train(PRESETS[port], out=Path(folder, "unbroken"), **options)
        assert_same_run(out, unbroken)
        assert untimed(tags(out)) == untimed(tags(unbroken))


def _saved_steps(out):
    return record(out)["saved_steps"] or 0


def _is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _assert_logs_are_whole(out):
    """Reading the tags checks each record's checksum. No worker can have played more steps than the run has."""
    tags(out)
    played, last = 0, collections.defaultdict(int)
    for row in rows(out):
        assert None not in row and None not in row.values(), row
        assert int(row["agent_steps"]) >= last[row["worker"]], row
        played, last[row["worker"]] = played + int(row["length"]), int(row["agent_steps"])
    assert 0 < played <= record(out)["agent_steps"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ports", nargs="*", default=list(PRESETS))
    parser.add_argument("--kills", type=int, default=13)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for port in args.ports:
        faults = [FAULTS[index % len(FAULTS)] for index in range(args.kills)]
        random.Random(f"{args.seed} {port}").shuffle(faults)
        with tempfile.TemporaryDirectory() as folder:
            survive(port, faults, folder, args.seed)
        print(f"{port} survived {dict(collections.Counter(faults))}", flush=True)


if __name__ == "__main__":
    main()
