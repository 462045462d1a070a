"""A few rounds of `crashes.py`, and the other faults that need a real process."""

import functools
import os
import pty
import shutil
import signal

import pytest

import tf2rl_ports
from tests.all_ports.crashes import survive
from tests.all_ports.tiny import tiny
from tests.support import assert_same_run, checkpoint_steps, has_checkpoint, record, started, wait_until
from tf2rl_ports.errors import BadInput
from tf2rl_ports.run.checkpoints import Checkpoints


@pytest.mark.extended
@pytest.mark.parametrize(
    ("port", "faults"),
    [
        ("dqn", ["kill_while_saving", "terminate"]),
        ("paac", ["interrupt_twice"]),
        pytest.param("nav_dqn", ["kill"], marks=pytest.mark.slow),
    ],
)
def test_a_run_survives(port, faults, tmp_path):
    survive(port, faults, tmp_path, seed=0)


@pytest.mark.extended
def test_a_run_killed_in_one_folder_continues_from_its_mirror_in_another(tmp_path):
    preset, mirror = "ddpg/pendulum", tmp_path / "mirror"
    flags = [f"-p={binding}" for binding in (*tiny(preset), "ddpg.checkpoint_seconds = 0.05")]
    with started(
        "train", preset, "--out", tmp_path / "lost", "--mirror", mirror, "--steps", 10**6, *flags
    ) as process:
        wait_until(lambda: len(Checkpoints(mirror).listed()) > 1, process)
        with pytest.raises(BadInput, match="in use by a live run"):
            tf2rl_ports.train(preset, out=tmp_path / "lost", bindings=tiny(preset))
    shutil.rmtree(tmp_path / "lost")
    options = {"steps": checkpoint_steps(mirror) + 250, "bindings": tiny(preset)}
    continued = tf2rl_ports.train(preset, out=tmp_path / "new", mirror=mirror, **options)
    assert_same_run(continued, tf2rl_ports.train(preset, out=tmp_path / "unbroken", **options))
    assert_same_run(continued, mirror)


@pytest.mark.extended
def test_a_hang_in_native_code_ends_the_process(tmp_path):
    flags = ["--env", "tests.environments:HangsNatively-v0", "-p", "dqn.stall_seconds = 1"]
    with started("train", "dqn/origin", "--out", tmp_path, *flags) as process:
        errors = process.communicate(timeout=300)[1]
    assert (process.returncode, record(tmp_path)["status"]) == (1, "failed")
    assert "hangs in step" in errors


@pytest.mark.extended
def test_a_terminal_shows_a_bar_and_its_hanging_up_saves(tmp_path, request):
    ours, theirs = pty.openpty()
    # The child would inherit an ignored SIGHUP, as under nohup.
    request.addfinalizer(
        functools.partial(signal.signal, signal.SIGHUP, signal.signal(signal.SIGHUP, signal.SIG_DFL))
    )
    shown = b""
    with started("train", "dqn/cartpole", "--out", tmp_path, "--steps", 10**8, stderr=theirs) as process:
        os.close(theirs)
        while b" left" not in shown or b"return" not in shown:
            shown += os.read(ours, 4096)
        os.close(ours)
        process.send_signal(signal.SIGHUP)
        assert process.wait(120) == 129
    assert shown.startswith(b"These settings reproduce faults of the origin: dqn.timeout_is_terminal")
    assert b"steps/s" in shown and b"\x1b[" in shown
    assert has_checkpoint(tmp_path) and record(tmp_path)["status"] == "interrupted"
