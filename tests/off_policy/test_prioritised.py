"""`replay = @prioritised` in the off-policy loop."""

import types

import numpy as np
import pytest

import tf2rl_ports
from tests.all_ports.tiny import PRESETS, tiny
from tests.support import assert_same_run, rows, trainer_of


def train(port, out, steps, values=(), **options):
    bindings = [*tiny(port, **dict(values)), f"{port}.replay = @prioritised"]
    return tf2rl_ports.train(PRESETS[port], out=out, steps=steps, bindings=bindings, **options)


def test_dqn_learns_a_cue_game_with_it(tmp_path):
    bindings = ["dqn.replay = @prioritised", "dqn.hot_start = 100", "dqn.gamma = 0.5", "dqn.n_step = 1"]
    run = tf2rl_ports.train("dqn", out=tmp_path, env="tests.odd_envs:Plain-v0", steps=500, bindings=bindings)
    assert float(rows(run, "evals.csv")[-1]["mean_return"]) == 10


@pytest.mark.parametrize("port", ["dqn", pytest.param("td3", marks=pytest.mark.extended)])
def test_a_run_resumes_exactly_after_the_ring_has_wrapped(port, tmp_path):
    values = {"memory_size": 30, "n_step": 3}
    for out, steps in (("whole", 90), ("parts", 47), ("parts", 90)):
        run = train(port, tmp_path / out, steps, values)
    assert_same_run(run, tmp_path / "whole")


def test_a_surprise_is_drawn_more_often_and_weighs_less():
    bindings = [*tiny("dqn", batch_size=16, learning_rate=1e-9), "dqn.replay = @prioritised"]
    loop = trainer_of("dqn/cartpole", bindings).loop
    loop.agent.details = ("td_error",)
    for step in range(50):
        loop.replay.add(0, 30.0 * (step == 7), np.zeros(4, np.float32), True)
        loop.replay.begin_episode(np.zeros(4, np.float32))
    for _ in range(40):
        loop.update(types.SimpleNamespace(agent_steps=0, updates=0))
    _, _, rewards, _, _, importance = loop.replay.sample(16, loop.replay_rng)
    assert 0.2 < np.mean(rewards > 0) < 1  # Of 0.02 under uniform sampling.
    assert importance[rewards > 0].max() < 0.5 * importance[rewards == 0].min()
