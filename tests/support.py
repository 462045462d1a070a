"""Helpers that the tests of all ports share."""

import contextlib
import csv
import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorboard.compat.proto.event_pb2 import Event

from tf2rl_ports.compute.devices import Devices
from tf2rl_ports.run.checkpoints import Checkpoints
from tf2rl_ports.state import Piece
from tf2rl_ports.training.configure import read_target
from tf2rl_ports.training.registry import get_port

ROOT = Path(__file__).parent.parent


def bindings_for(port, **values):
    return [f"{port}.{name} = {value!r}" for name, value in values.items()]


def settings_of(target, bindings=(), **values):
    """A preset's or a port's settings, through the same checks as `train`."""
    port = target.partition("/")[0]
    return read_target(target, bindings=[*bindings, *bindings_for(port, **values)]).config({}).settings


def trainer_of(target, bindings=(), devices=1, **values):
    port, settings = get_port(target.partition("/")[0]), settings_of(target, bindings, **values)
    return port.trainer(settings, port.plan(settings), Devices(devices))


def record(run):
    return json.loads((Path(run) / "run.json").read_text())


def rows(run, name="episodes.csv"):
    """A CSV file's rows, without the one column that depends on the clock."""
    with (Path(run) / name).open() as file:
        return [
            {key: value for key, value in row.items() if key != "seconds"} for row in csv.DictReader(file)
        ]


def tags(run):
    """{tag: [(step, value)]} of all event files, read with TensorFlow's own record reader."""
    found = defaultdict(list)
    for path in sorted((Path(run) / "tensorboard").rglob("events.out.*")):
        for raw in tf.data.TFRecordDataset(str(path)).batch(4096).as_numpy_iterator():
            for event in map(Event.FromString, raw):
                for value in event.summary.value:
                    found[value.tag].append((event.step, value.simple_value))
    return dict(found)


def untimed(logged, but="time"):
    """Of `tags`, those that do not depend on the clock and whose name lacks `but`."""
    return {tag: values for tag, values in logged.items() if "time" not in tag and but not in tag.lower()}


def saved(run, part="policy"):
    return Checkpoints(Path(run)).newest().read(part)


def checkpoint_steps(run):
    """Where a run would continue. After a kill, run.json can be a checkpoint behind."""
    return Checkpoints(Path(run)).newest().progress["agent_steps"]


def assert_same_state(one, other, path="state"):
    """Bit for bit. Pieces are passed over, since where they are cut depends on when a run saved."""
    if isinstance(one, dict):
        assert one.keys() == other.keys(), path
        for key in one.keys() - {"pieces"}:
            assert_same_state(one[key], other[key], f"{path}/{key}")
    elif isinstance(one, list | tuple):
        assert len(one) == len(other), path
        for index, pair in enumerate(zip(one, other, strict=True)):
            assert_same_state(*pair, f"{path}/{index}")
    elif not isinstance(one, Piece):
        np.testing.assert_array_equal(one, other, err_msg=path)


def assert_same_run(one, other):
    for part in ("policy", "state"):
        assert_same_state(saved(one, part), saved(other, part), part)
    assert rows(one) == rows(other)
    # An extended run also keeps the closing evaluation of each earlier end.
    fewer, more = sorted((rows(one, "evals.csv"), rows(other, "evals.csv")), key=len)
    remaining = iter(more)
    assert all(row in remaining for row in fewer) and fewer[-1:] == more[-1:]
    assert record(one)["updates"] == record(other)["updates"] > 0


def command_line(*arguments):
    return [sys.executable, "-m", "tf2rl_ports", *map(str, arguments)]


def command_environment(**extra):
    """Lets a child import the test environments, such as `tests.environments:Counter-v0`."""
    return {**os.environ, "PYTHONPATH": str(ROOT), **extra}


@contextlib.contextmanager
def started(*arguments, env=None, **options):
    """A `tf2rl-ports` process, which is killed if the test leaves it running."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    with subprocess.Popen(command_line(*arguments), env=env or command_environment(), **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, process=None, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process is None or process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_checkpoint(run):
    return bool(Checkpoints(Path(run)).listed())
