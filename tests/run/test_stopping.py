"""A second Ctrl+C, at the moments that a test with real timing would seldom hit."""

import signal
import subprocess
import sys

import pytest

import tf2rl_ports
from tests.all_ports.tiny import tiny
from tests.support import ROOT, assert_same_run, checkpoint_steps, record
from tf2rl_ports.errors import Interrupted
from tf2rl_ports.run.checkpoints import Checkpoints
from tf2rl_ports.run.console import Progress
from tf2rl_ports.run.run import Run

PRESET = "paac/cartpole"

AROUND_A_COMMAND = """
import atexit, runpy, signal

signal.signal(signal.SIGINT, signal.default_int_handler)

class Pressed:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

from tf2rl_ports.cli import commands
{arrangement}
runpy.run_module("tf2rl_ports", run_name="__main__")
"""


def train(out, steps):
    return tf2rl_ports.train(
        PRESET, out=out, steps=steps, bindings=[*tiny(PRESET), "paac.execution = 'plain'"]
    )


def press_before(monkeypatch, owner, name, when=lambda self: True):
    real = getattr(owner, name)

    def pressed(self, *arguments):
        if when(self):
            signal.raise_signal(signal.SIGINT)
        return real(self, *arguments)

    monkeypatch.setattr(owner, name, pressed)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(tmp_path_factory.mktemp("unbroken"), 300)


@pytest.mark.extended
@pytest.mark.parametrize(
    ("owner", "name", "kept_steps"),
    [(Checkpoints, "save", 100), (Checkpoints, "_keep_only", 200), (Progress, "close", 200)],
    ids=["before the save", "once the checkpoint is whole", "while the ending is recorded"],
)
def test_a_second_ctrl_c_is_recorded_and_loses_no_checkpoint(owner, name, kept_steps, unbroken, tmp_path):
    train(tmp_path, 100)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Interrupted):
        press_before(patch, Run, "proceed", when=lambda run: run.agent_steps == 200)
        press_before(patch, owner, name)
        train(tmp_path, 300)
    assert record(tmp_path)["status"] == "interrupted"
    assert checkpoint_steps(tmp_path) == kept_steps
    assert_same_run(train(tmp_path, 300), unbroken)


@pytest.mark.parametrize(
    ("arrangement", "code"),
    [
        ("atexit.register(signal.raise_signal, signal.SIGINT)", -signal.SIGINT),
        (
            "real = commands.command.add_to; commands.command.add_to = lambda to: (Pressed() is None, real(to))",
            0,
        ),
        ("commands.command.add_to = lambda to: signal.raise_signal(signal.SIGINT)", 130),
    ],
    ids=["at exit", "in a finalizer", "before the command"],
)
def test_ctrl_c_shows_no_traceback(arrangement, code):
    script = AROUND_A_COMMAND.format(arrangement=arrangement)
    ended = subprocess.run([sys.executable, "-c", script, "list"], cwd=ROOT, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (code, "")
