"""What `train` says of the environment, and what it refuses to continue on."""

import functools

import gymnasium as gym
import pytest

import tf2rl_ports
from tests.all_ports.tiny import tiny
from tests.odd_envs import Cue
from tests.support import ROOT, saved
from tf2rl_ports import BadInput

QUICK = [*tiny("dqn"), "dqn.num_eval_episodes = 0", "dqn.execution = 'eager'"]
train = functools.partial(tf2rl_ports.train, "dqn/cartpole", steps=3, bindings=QUICK)


class Paying(Cue):
    width = 2

    def __init__(self, prize=1.0):
        super().__init__()
        self.prize, self.observation_space = prize, gym.spaces.Box(0, 1, (self.width,))

    def show(self):
        return self.observation_space.low


def test_another_instance_or_another_space_does_not_continue_the_run(tmp_path, monkeypatch):
    train(out=tmp_path, env=Paying(1.0))
    with pytest.raises(BadInput, match=r"'prize': 1.0.*'prize': 100.0"):
        train(out=tmp_path, env=Paying(100.0), steps=6)
    assert train(out=tmp_path, env=Paying(1.0), steps=6).agent_steps == 6
    monkeypatch.setattr(Paying, "width", 3)
    with pytest.raises(BadInput, match=r"was read as 2 float32 .* now read as 3 float32"):
        train(out=tmp_path, env=Paying(1.0), steps=9)


def test_the_configuration_of_a_run_under_the_first_rules_repeats_it(tmp_path):
    stored = ROOT / "tests/envs/first_rules"
    run = tf2rl_ports.train(stored / "config.gin", out=tmp_path, steps=3, trust=True)
    assert [each.shape for each in saved(run)["weights"]] == [each.shape for each in saved(stored)["weights"]]
