import subprocess
import sys

import numpy as np
import pytest

import tf2rl_ports
from tests.all_ports.tiny import tiny
from tests.support import ROOT, settings_of
from tf2rl_ports.envs.score import layers_of
from tf2rl_ports.trained.saved_model import RawScreens
from tf2rl_ports.training.registry import get_port


class Recording:
    """Stands in for the emulator, and keeps the screen of every frame."""

    def __init__(self, ale):
        self._ale, self.screens = ale, []

    def act(self, action):
        reward = self._ale.act(action)
        self.screens.append(self._ale.getScreenRGB())
        return reward

    def __getattr__(self, name):
        return getattr(self._ale, name)


@pytest.mark.parametrize(
    "preset",
    [
        "dqn/pong",
        "a3c/pong",
        "a3c/pong_corrected",
        "paac/pong_tuned",
        "apex/breakout",
        "mpi_pg/breakout",
        "mpi_pg/breakout_corrected",
    ],
)
def test_raw_screens_give_the_stack_that_the_agent_saw(preset):
    port = preset.partition("/")[0]
    # Steps of a random length have no fixed screens.
    env = get_port(port).make_env(
        settings_of(preset, ["plain_atari.frameskip_spread = 0"] * (port == "mpi_pg"))
    )
    raw, emulator = RawScreens.of(env), list(layers_of(env))[-1]
    emulator.ale = Recording(emulator.ale)
    env.reset(seed=0)
    for _ in range(20):
        observation = env.step(1)[0]
    stack = observation["observation"] if isinstance(observation, dict) else observation
    made = raw(np.array([emulator.ale.screens[-raw.count :]]))[0].numpy()
    errors = np.abs(made.astype(int) - stack)
    # Stretching the levels magnifies a rounding.
    assert errors.max() <= (5 if "tuned" in preset else 1) and errors.mean() < 0.1
    assert stack.shape[-1] == 1 or np.abs(made[..., ::-1].astype(int) - stack).max() > 10


@pytest.mark.extended
def test_the_example_plays_without_this_package(tmp_path):
    run = tf2rl_ports.train("dqn/pong", out=tmp_path / "run", steps=10, bindings=tiny("dqn"))
    folder = tf2rl_ports.export(run, tmp_path / "export")
    assert "not a raw screen" in (folder / "README.txt").read_text()
    without_us = "import runpy, sys; sys.modules['tf2rl_ports'] = None; "
    without_us += "runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    command = [
        sys.executable,
        "-c",
        without_us,
        ROOT / "examples/play_exported_atari.py",
        folder,
        "--steps=100",
    ]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).startswith("Score: -")
